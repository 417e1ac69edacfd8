/* Functions on bytes and strings. The compiler also emits calls to some of them. */
#include "base/base.h"

void *memcpy(void *destination, const void *source, size_t size) {
    void *cursor = destination;
    __asm__ volatile("rep movsb" : "+D"(cursor), "+S"(source), "+c"(size) : : "memory");
    return destination;
}

[[clang::no_builtin]] void *memmove(void *destination, const void *source, size_t size) {
    if ((uintptr_t)destination - (uintptr_t)source >= size)
        return memcpy(destination, source, size);
    while (size--)
        ((char *)destination)[size] = ((const char *)source)[size];
    return destination;
}

void *memset(void *destination, int byte, size_t size) {
    void *cursor = destination;
    __asm__ volatile("rep stosb" : "+D"(cursor), "+c"(size) : "a"(byte) : "memory");
    return destination;
}

[[clang::no_builtin]] int memcmp(const void *left, const void *right, size_t size) {
    const uint8_t *a = left;
    const uint8_t *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

[[clang::no_builtin]] size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

[[clang::no_builtin]] int strcmp(const char *left, const char *right) {
    while (*left && *left == *right) {
        left++;
        right++;
    }
    return (uint8_t)*left - (uint8_t)*right;
}

bool starts_with(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix)
            return false;
    return true;
}

bool is_all_zero(const void *bytes, size_t size) {
    const uint8_t *cursor = bytes;
    for (; size >= sizeof(uint64_t); cursor += sizeof(uint64_t), size -= sizeof(uint64_t)) {
        uint64_t word;
        __builtin_memcpy(&word, cursor, sizeof word);
        if (word)
            return false;
    }
    while (size--)
        if (*cursor++)
            return false;
    return true;
}

bool parse_number(const char *text, uint64_t *value) {
    uint64_t number = 0;
    do {
        if (*text < '0' || *text > '9' || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, *text - '0', &number))
            return false;
    } while (*++text);
    *value = number;
    return true;
}

uint64_t take_listed_number(const char **text) {
    uint64_t number = 0;
    for (; **text && **text != ','; ++*text)
        number = number * 10 + (**text - '0');
    *text += **text == ',';
    return number;
}
