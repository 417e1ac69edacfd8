/* A library that calls its own functions through its PLT, with -DLIBRARY, and a program that
 * changes where those calls lead. */
#define _GNU_SOURCE
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int answer(void), replaced(void), ask(void), is_straight(void);
const unsigned char *return_address(void);

#ifdef LIBRARY
int answer(void) {
    return 1;
}

int replaced(void) {
    return 10;
}

int ask(void) {
    return answer() + replaced();
}

static int is_stub(const unsigned char *code) {
    return code[0] == 0xff && code[1] == 0x25;
}

/* The callee is the program's, so the build does not see that it wants its return address. */
int is_straight(void) {
    const unsigned char *after;
    __asm__ volatile("call answer@PLT; call return_address@PLT" : "=a"(after)::"memory");
    int32_t distance;
    memcpy(&distance, after - 9, sizeof distance);
    return !is_stub(after - 5 + distance);
}
#else
const unsigned char *return_address(void) {
    return __builtin_return_address(0);
}

int replaced(void) {
    return 20;
}

static int hook(void) {
    return 2;
}

static int find_pointer(struct dl_phdr_info *object, size_t size, void *found) {
    for (int i = 0; strstr(object->dlpi_name, "own_calls") && i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        void **words = (void **)(object->dlpi_addr + segment->p_vaddr);
        for (size_t at = 0; segment->p_type == PT_GNU_RELRO && at < segment->p_memsz / 8; at++)
            if (words[at] == answer)
                *(void ***)found = &words[at];
    }
    return 0;
}

static void ask_now_and_later(void) {
    printf("%d", ask());
    for (int i = 0; i < 100; i++)
        getppid();
    printf(" %d\n", ask());
}

int main(int count, char **arguments) {
    if (count > 1)
        return !is_straight();
    ask_now_and_later();
    void **pointer = NULL;
    dl_iterate_phdr(find_pointer, &pointer);
    void *page = (void *)((uintptr_t)pointer & -4096);
    char before[4096];
    memcpy(before, page, sizeof before);

    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    *pointer = hook;
    ask_now_and_later();
    mprotect(page, 4096, PROT_READ);
    ask_now_and_later();

    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    memcpy(page, before, sizeof before);
    mprotect(page, 4096, PROT_READ);
    ask_now_and_later();

    mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(page, before, sizeof before);
    *pointer = hook;
    ask_now_and_later();

    void *other = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(other, page, 4096);
    mprotect(other, 4096, PROT_READ);
    *pointer = answer;
    mprotect(page, 4096, PROT_READ);
    ask_now_and_later();
    mremap(other, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page);
    ask_now_and_later();
}
#endif
