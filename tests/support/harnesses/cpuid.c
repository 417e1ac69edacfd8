/* cpuid XFRM FILL LEAF SUBLEAF: the answer when the host puts FILL in every register. Prints the
 * registers, then how often the host was asked in all, and the last subleaf that it saw. */
#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "harness.h"
#include "state/enclave.h"

struct enclave enclave = {.has_tsc = true};
bool processor_tells_state_in_use;
static uint8_t fill;
static uint64_t questions, last_subleaf;

void lock_acquire(struct lock *) {
}
void lock_release(struct lock *) {
}
void crypto_start(bool, bool) {
}

long ocall_exchange(enum ocall_code, uint64_t, uint64_t subleaf, const void *, size_t, void *output,
                    size_t size) {
    memset(output, fill, size);
    questions++;
    last_subleaf = subleaf;
    return 0;
}

int main(int, char **arguments) {
    enclave.xfrm = atol(arguments[1]);
    fill = atol(arguments[2]);
    struct context context;
    for (int round = 0; round < 3; round++) {
        context.registers[RAX] = atol(arguments[3]);
        context.registers[RCX] = atol(arguments[4]);
        emulate_cpuid(&context);
    }
    printf("%lu %lu %lu %lu %lu %lu\n", context.registers[RAX], context.registers[RBX],
           context.registers[RCX], context.registers[RDX], questions, last_subleaf);
    return 0;
}
