/* Randomness comes from the processor, never from the host. */
#include <linux/random.h>

#include "cpu/cpu.h"
#include "memory/program_memory.h"
#include "syscalls/syscalls.h"

/* Other cores can drain the generator for a moment, but not for this long. */
#define RDRAND_ATTEMPTS 1000000
#define LARGEST_READ 0x7ffff000
#define PIECE_SIZE 256

uint64_t random_word(void) {
    for (int attempt = 0; attempt < RDRAND_ATTEMPTS; attempt++) {
        uint64_t word;
        bool is_valid;
        __asm__ volatile("rdrand %0" : "=r"(word), "=@ccc"(is_valid));
        if (is_valid)
            return word;
    }
    abort_enclave("the processor's random number generator has failed");
}

void random_fill(void *buffer, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = random_word();
        memcpy((uint8_t *)buffer + done, &word, smaller(sizeof word, size - done));
    }
}

long random_to_program(uint64_t address, size_t size) {
    size = smaller(size, LARGEST_READ);
    size_t done = 0;
    while (done < size) {
        /* No piece crosses a page, so the count is exact when the buffer ends early. */
        uint8_t piece[PIECE_SIZE];
        size_t count = smaller(size - done, PIECE_SIZE - (address + done) % PIECE_SIZE);
        random_fill(piece, count);
        if (copy_to_program(address + done, piece, count))
            return done ? (long)done : -EFAULT;
        done += count;
    }
    return (long)done;
}

SYSCALL_HANDLER(getrandom) {
    uint32_t flags = arguments[2];
    uint32_t sources = GRND_RANDOM | GRND_INSECURE;
    if (flags & ~(GRND_NONBLOCK | sources) || (flags & sources) == sources)
        return -EINVAL;
    return random_to_program(arguments[0], arguments[1]);
}
