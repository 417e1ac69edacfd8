/* The few string functions that the runtime and the compiler need. */
#include "base/base.h"

/* Below this, a string instruction takes longer to start than a loop takes to finish. */
#define SHORT_SIZE 64
#define SHORT_FILL_SIZE 512
/* Keeps the compiler from turning a loop here into a call to the function that holds it. */
#define PLAIN_LOOPS __attribute__((no_builtin))

typedef uint64_t unaligned_word __attribute__((aligned(1)));

PLAIN_LOOPS void *memcpy(void *destination, const void *source, size_t size) {
    char *to = destination;
    const char *from = source;
    if (size > SHORT_SIZE) {
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
        return destination;
    }
    for (; size >= 8; size -= 8, to += 8, from += 8)
        *(unaligned_word *)to = *(const unaligned_word *)from;
    while (size--)
        *to++ = *from++;
    return destination;
}

PLAIN_LOOPS void *memmove(void *destination, const void *source, size_t size) {
    if ((uint64_t)destination - (uint64_t)source >= size)
        return memcpy(destination, source, size);
    while (size--)
        ((char *)destination)[size] = ((const char *)source)[size];
    return destination;
}

PLAIN_LOOPS void *memset(void *destination, int byte, size_t size) {
    char *to = destination;
    if (size > SHORT_FILL_SIZE) {
        __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(byte) : "memory");
        return destination;
    }
    for (; size >= 8; size -= 8, to += 8)
        *(unaligned_word *)to = 0x0101010101010101 * (uint64_t)(uint8_t)byte;
    while (size--)
        *to++ = (char)byte;
    return destination;
}

PLAIN_LOOPS int memcmp(const void *left, const void *right, size_t size) {
    const uint8_t *first = left, *second = right;
    for (size_t i = 0; i < size; i++)
        if (first[i] != second[i])
            return first[i] - second[i];
    return 0;
}

PLAIN_LOOPS size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

PLAIN_LOOPS int strcmp(const char *left, const char *right) {
    for (; *left && *left == *right; left++)
        right++;
    return (uint8_t)*left - (uint8_t)*right;
}

bool starts_with(const char *text, const char *prefix) {
    for (; *prefix; prefix++, text++)
        if (*text != *prefix)
            return false;
    return true;
}

const char *last_component(const char *path) {
    for (const char *at = path; *at; at++)
        if (*at == '/')
            path = at + 1;
    return path;
}
