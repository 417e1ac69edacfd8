/* Randomness comes from the processor, never from the host. */

#include "boundary/report.h"
#include "cpu/cpu.h"

/* Other cores can drain the generator for a moment, but not for this long. */
#define RDRAND_ATTEMPTS 1000000

uint64_t random_word(void) {
    for (int attempt = 0; attempt < RDRAND_ATTEMPTS; attempt++) {
        uint64_t word;
        bool is_valid;
        /* The no-ops leave room for the call that an audit puts here. */
        __asm__ volatile("rdrand %0; .fill 12, 1, 0x90" : "=a"(word), "=@ccc"(is_valid));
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
