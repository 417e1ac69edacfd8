#include "boundary/exitless.h"

#include <asm/unistd.h>
#include <linux/futex.h>

#include "boundary/ocall.h"
#include "boundary/untrusted.h"
#include "process/enclave.h"
#include "threads/thread.h"

/* How long to look for a worker to take the call, and then to finish it. */
#define PICKUP_SPINS 200
#define RUNNING_SPINS 2000

static bool change_state(struct exitless_slot *untrusted_slot, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(&untrusted_slot->state, &from, to, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

/* Returns the first other state, or the same if the spins run out. */
static uint64_t spin_while(struct exitless_slot *untrusted_slot, uint64_t state, int spins) {
    uint64_t seen;
    while ((seen = read_untrusted(&untrusted_slot->state)) == state && spins-- > 0)
        __builtin_ia32_pause();
    return seen;
}

static bool await_worker(struct exitless_slot *untrusted_slot) {
    if (spin_while(untrusted_slot, EXITLESS_POSTED, PICKUP_SPINS) == EXITLESS_POSTED &&
        change_state(untrusted_slot, EXITLESS_POSTED, EXITLESS_FILLING))
        return false;
    if (spin_while(untrusted_slot, EXITLESS_RUNNING, RUNNING_SPINS) == EXITLESS_RUNNING)
        change_state(untrusted_slot, EXITLESS_RUNNING, EXITLESS_AWAITED);
    uint64_t state;
    while ((state = read_untrusted(&untrusted_slot->state)) == EXITLESS_AWAITED) {
        uint64_t untrusted_word = (uint64_t)&untrusted_slot->state;
        ocall_internal_syscall(__NR_futex,
                               (uint64_t[6]){untrusted_word, FUTEX_WAIT_PRIVATE, EXITLESS_AWAITED});
    }
    return state == EXITLESS_DONE;
}

bool exitless_syscall(long number, const uint64_t arguments[6], long *result) {
    struct thread *thread = current_thread();
    struct exitless_queue *untrusted_queue = &enclave.untrusted_process->exitless;
    uint64_t word = (uint64_t)number / 64 % COUNT_OF(untrusted_queue->offered_syscalls);
    if (!read_untrusted(&thread->untrusted->uses_exitless) ||
        !read_untrusted(&untrusted_queue->workers_awake) ||
        !(read_untrusted(&untrusted_queue->offered_syscalls[word]) >> (number % 64) & 1))
        return false;

    uint64_t index = (uint64_t)thread / THREAD_SLOT_SIZE % EXITLESS_SLOT_COUNT;
    struct exitless_slot *untrusted_slot = &untrusted_queue->slots[index];
    if (!change_state(untrusted_slot, EXITLESS_FREE, EXITLESS_FILLING))
        return false;
    write_untrusted(&untrusted_slot->number, (uint64_t)number);
    for (int i = 0; i < 6; i++)
        write_untrusted(&untrusted_slot->arguments[i], arguments[i]);
    write_untrusted(&untrusted_slot->state, EXITLESS_POSTED);

    bool is_done = await_worker(untrusted_slot);
    *result = (long)read_untrusted(&untrusted_slot->result);
    write_untrusted(&untrusted_slot->state, EXITLESS_FREE);
    return is_done;
}
