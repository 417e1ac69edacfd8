/* The futex call. A word inside the enclave is served by wait_queue.h, and its address is not sent
 * to the host. A word in shared memory is the host's, and the call goes there. */
#include "threads/futex.h"

#include <linux/mman.h>
#include <linux/time.h>

#include "cpu/cpu.h"

#define BACKOFF_PAUSES 16

/* Linux wakes one waiter even if the count is 0 or negative. */
static long wake_count(uint32_t value) {
    return (int)value > 0 ? (int)value : 1;
}

static long wait(const struct futex_request *request) {
    queue_lock(request->address);
    long error = futex_expect(request->address, request->value);
    if (!error)
        return queue_wait(request->address, request->third_value, request->deadline);
    queue_unlock(request->address);
    /* Natively this failure takes as long as a system call. Locks rely on that delay: without it,
     * their threads would contend for the word. */
    for (int pause = 0; pause < BACKOFF_PAUSES; pause++)
        __builtin_ia32_pause();
    return error;
}

static long wake(const struct futex_request *request) {
    return queue_wake(request->address, wake_count(request->value), request->third_value);
}

static long requeue(const struct futex_request *request) {
    bool compares = request->command != FUTEX_REQUEUE;
    if ((int)request->value < 0 || request->second_count < 0)
        return -EINVAL;
    long error = compares ? futex_expect(request->address, request->third_value) : 0;
    if (error)
        return error;
    long woken = queue_wake(request->address, request->value, ALL_BITS);
    return woken + queue_move(request->address, request->second_address, request->second_count);
}

static int32_t signed_field(uint32_t word, int position) {
    return (int32_t)(word << (20 - position)) >> 20;
}

/* Changes the word as FUTEX_OP encodes it. Returns whether its old value passes the comparison. */
static long operate(uint64_t address, uint32_t encoded) {
    uint32_t operation = encoded >> 28 & 7, comparison = encoded >> 24 & 15;
    uint32_t operand = (uint32_t)signed_field(encoded, 12), old = 0, seen;
    if (encoded >> 28 & FUTEX_OP_OPARG_SHIFT)
        operand = 1U << (operand & 31);
    if (operation > FUTEX_OP_XOR)
        return -ENOSYS;
    do {
        uint32_t results[] = {operand, old + operand, old | operand, old & ~operand, old ^ operand};
        seen = old;
        if (program_compare_exchange(address, &old, results[operation]))
            return -EFAULT;
    } while (old != seen);
    int32_t left = (int32_t)old, right = signed_field(encoded, 0);
    bool outcomes[] = {left == right, left != right,  (left < right),
                       left <= right, (left > right), left >= right};
    return comparison < COUNT_OF(outcomes) ? outcomes[comparison] : -ENOSYS;
}

static long operate_and_wake(const struct futex_request *request) {
    long passed = operate(request->second_address, request->third_value), result = passed;
    if (passed >= 0)
        result = queue_wake(request->address, wake_count(request->value), ALL_BITS);
    if (passed > 0)
        result += queue_wake(request->second_address, wake_count((uint32_t)request->second_count),
                             ALL_BITS);
    return result;
}

/* FUTEX_WAIT_REQUEUE_PI. Linux moves the waiter to the lock's queue. Here it is woken and takes the
 * lock itself, with the same result. */
static long wait_then_lock(const struct futex_request *request) {
    long result = wait(request) ?: futex_lock_owned(request);
    return result == -EINTR || result <= OCALL_NOT_STARTED ? -EAGAIN : result;
}

static long wake_to_lock(const struct futex_request *request) {
    if (request->value != 1 || request->second_count < 0)
        return -EINVAL;
    struct futex_request waking = *request;
    waking.value = (uint32_t)smaller(1ULL + (uint32_t)request->second_count, INT32_MAX);
    waking.second_count = 0;
    return requeue(&waking);
}

/* What an operation takes and gives. */
#define RELATIVE_TIMEOUT 0x1
#define ABSOLUTE_TIMEOUT 0x2
#define CHOOSES_CLOCK 0x4 /* FUTEX_CLOCK_REALTIME is allowed */
#define SECOND_WORD 0x8   /* the fifth argument is another futex */
#define ANY_BIT 0x10      /* it takes no bit set, and acts as if all were set */
#define COUNTS 0x20       /* its result counts waiters */

static const struct operation {
    long (*run)(const struct futex_request *);
    unsigned traits;
} operations[] = {
    [FUTEX_WAIT] = {wait, RELATIVE_TIMEOUT | ANY_BIT},
    [FUTEX_WAKE] = {wake, ANY_BIT | COUNTS},
    [FUTEX_REQUEUE] = {requeue, SECOND_WORD | COUNTS},
    [FUTEX_CMP_REQUEUE] = {requeue, SECOND_WORD | COUNTS},
    [FUTEX_WAKE_OP] = {operate_and_wake, SECOND_WORD | COUNTS},
    [FUTEX_LOCK_PI] = {futex_lock_owned, ABSOLUTE_TIMEOUT},
    [FUTEX_UNLOCK_PI] = {futex_unlock_owned, 0},
    [FUTEX_TRYLOCK_PI] = {futex_lock_owned, 0},
    [FUTEX_WAIT_BITSET] = {wait, ABSOLUTE_TIMEOUT | CHOOSES_CLOCK},
    [FUTEX_WAKE_BITSET] = {wake, COUNTS},
    [FUTEX_WAIT_REQUEUE_PI] = {wait_then_lock,
                               ABSOLUTE_TIMEOUT | CHOOSES_CLOCK | SECOND_WORD | ANY_BIT},
    [FUTEX_CMP_REQUEUE_PI] = {wake_to_lock, SECOND_WORD | COUNTS},
    [FUTEX_LOCK_PI2] = {futex_lock_owned, ABSOLUTE_TIMEOUT | CHOOSES_CLOCK},
};

static long run_on_host(const uint64_t arguments[6], unsigned traits, uint64_t timeout) {
    uint64_t second = traits & SECOND_WORD ? arguments[4] : 0;
    uint64_t fourth = traits & SECOND_WORD && traits & COUNTS ? arguments[3] : timeout;
    uint64_t last = traits & ANY_BIT || !(traits & (COUNTS | CHOOSES_CLOCK)) ? 0 : arguments[5];
    const uint64_t sent[6] = {arguments[0], arguments[1], arguments[2], fourth, second, last};
    return forward_syscall(__NR_futex, sent);
}

long read_deadline(uint64_t address, bool is_relative, struct deadline *deadline) {
    uint64_t time[2];
    if (!address || copy_from_program(time, address, sizeof time))
        return address ? -EFAULT : 0;
    if (time[0] > INT64_MAX || time[1] >= SECOND)
        return -EINVAL;
    uint64_t now = is_relative ? clock_now(deadline->clock) : 0;
    deadline->nanoseconds = now + smaller(time[0], INT64_MAX / SECOND / 2) * SECOND + time[1];
    return 0;
}

SYSCALL_HANDLER(futex) {
    unsigned command = (unsigned)((int)arguments[1] & FUTEX_CMD_MASK);
    if (command >= COUNT_OF(operations) || !operations[command].run)
        return -ENOSYS;
    unsigned traits = operations[command].traits;
    bool is_realtime = arguments[1] & FUTEX_CLOCK_REALTIME;
    if (is_realtime && !(traits & CHOOSES_CLOCK))
        return -ENOSYS;

    uint64_t address = arguments[0], second = traits & SECOND_WORD ? arguments[4] : address;
    int clock = is_realtime || command == FUTEX_LOCK_PI ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    uint32_t third = traits & ANY_BIT ? ALL_BITS : arguments[5];
    struct futex_request request = {
        command, address, second, arguments[2], third, (int)arguments[3], {clock, NO_DEADLINE}};
    uint64_t timeout = traits & (RELATIVE_TIMEOUT | ABSOLUTE_TIMEOUT) ? arguments[3] : 0;
    long result = read_deadline(timeout, traits & RELATIVE_TIMEOUT, &request.deadline);
    if (result)
        return result;

    if (address % FUTEX_SIZE || second % FUTEX_SIZE ||
        is_host_word(address) != is_host_word(second))
        return -EINVAL;
    /* Without FUTEX_PRIVATE_FLAG Linux looks up the word's page, so even a wake can give EFAULT.
     * The host's words must be the program's, or the call could act on the loader's. */
    if ((is_host_word(address) || !(arguments[1] & FUTEX_PRIVATE_FLAG)) &&
        !(program_accessible_size(address, FUTEX_SIZE, PROT_READ) &&
          program_accessible_size(second, FUTEX_SIZE, PROT_READ)))
        return -EFAULT;
    if ((command == FUTEX_WAIT_REQUEUE_PI || command == FUTEX_CMP_REQUEUE_PI) && address == second)
        return -EINVAL;
    if (is_host_word(address))
        return run_on_host(arguments, traits, timeout);
    if ((command == FUTEX_WAIT_BITSET || command == FUTEX_WAKE_BITSET) && !third)
        return -EINVAL;
    /* What never sleeps runs with its queues locked. */
    if (!(traits & COUNTS) && command != FUTEX_UNLOCK_PI)
        return operations[command].run(&request);
    queue_lock_both(address, second);
    result = operations[command].run(&request);
    queue_unlock_both(address, second);
    return result;
}

void futex_wake_one(uint64_t address) {
    if (is_host_word(address))
        host_call(__NR_futex, address, FUTEX_WAKE, 1);
    else
        sys_futex(__NR_futex, (uint64_t[6]){address, FUTEX_WAKE_PRIVATE, 1});
}
