/* The futex call. A word inside the enclave is served by wait_queue.h, and its address is not sent
 * to the host. A word in shared memory is the host's, and the call goes there. */
#include "threads/futex.h"

#include <linux/mman.h>
#include <linux/time.h>

#include "cpu/cpu.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"

#define BACKOFF_PAUSES 16

struct request {
    unsigned command;
    uint64_t address, second_address;
    uint32_t value, third_value;
    int second_count; /* in the place of the timeout */
    struct deadline deadline;
};

/* Linux wakes one waiter even if the count is 0 or negative. */
static long wake_count(uint32_t value) {
    return (int)value > 0 ? (int)value : 1;
}

static long expect_value(uint64_t address, uint32_t expected) {
    uint32_t value;
    long error = copy_from_program(&value, address, sizeof value);
    return error ? error : value == expected ? 0 : -EAGAIN;
}

static long wait(const struct request *request) {
    if (!request->third_value)
        return -EINVAL;
    struct wait_queue *queue = queue_lock(request->address);
    long error = expect_value(request->address, request->value);
    if (!error)
        return queue_wait(request->address, request->third_value, request->deadline);
    queue_unlock(queue);
    /* Natively this failure takes as long as a system call. Locks rely on that delay: without it,
     * their threads would contend for the word. */
    for (int pause = 0; pause < BACKOFF_PAUSES; pause++)
        __builtin_ia32_pause();
    return error;
}

static long wake(const struct request *request) {
    if (!request->third_value)
        return -EINVAL;
    struct wait_queue *queue = queue_lock(request->address);
    long woken = queue_wake(request->address, wake_count(request->value), request->third_value);
    queue_unlock(queue);
    return woken;
}

static long requeue(const struct request *request) {
    bool compares = request->command != FUTEX_REQUEUE;
    if ((int)request->value < 0 || request->second_count < 0)
        return -EINVAL;
    queue_lock_both(request->address, request->second_address);
    long result = compares ? expect_value(request->address, request->third_value) : 0;
    if (!result) {
        result = queue_wake(request->address, request->value, ALL_BITS);
        result += queue_move(request->address, request->second_address, request->second_count);
    }
    queue_unlock_both(request->address, request->second_address);
    return result;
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

static long operate_and_wake(const struct request *request) {
    queue_lock_both(request->address, request->second_address);
    long passed = operate(request->second_address, request->third_value), result = passed;
    if (passed >= 0)
        result = queue_wake(request->address, wake_count(request->value), ALL_BITS);
    if (passed > 0)
        result += queue_wake(request->second_address, wake_count((uint32_t)request->second_count),
                             ALL_BITS);
    queue_unlock_both(request->address, request->second_address);
    return result;
}

static long lock_owned(const struct request *request) {
    return futex_lock_owned(request->address, request->deadline,
                            request->command != FUTEX_TRYLOCK_PI);
}

static long unlock_owned(const struct request *request) {
    return futex_unlock_owned(request->address);
}

/* FUTEX_WAIT_REQUEUE_PI. Linux moves the waiter to the lock's queue. Here it is woken and takes the
 * lock itself, with the same result. */
static long wait_then_lock(const struct request *request) {
    if (request->address == request->second_address)
        return -EINVAL;
    long result = wait(request);
    if (!result)
        result = futex_lock_owned(request->second_address, request->deadline, true);
    return result == -EINTR || result <= OCALL_NOT_STARTED ? -EAGAIN : result;
}

static long wake_to_lock(const struct request *request) {
    if (request->value != 1 || request->second_count < 0 ||
        request->address == request->second_address)
        return -EINVAL;
    struct request waking = *request;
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
    long (*run)(const struct request *);
    unsigned traits;
} operations[] = {
    [FUTEX_WAIT] = {wait, RELATIVE_TIMEOUT | ANY_BIT},
    [FUTEX_WAKE] = {wake, ANY_BIT | COUNTS},
    [FUTEX_REQUEUE] = {requeue, SECOND_WORD | COUNTS},
    [FUTEX_CMP_REQUEUE] = {requeue, SECOND_WORD | COUNTS},
    [FUTEX_WAKE_OP] = {operate_and_wake, SECOND_WORD | COUNTS},
    [FUTEX_LOCK_PI] = {lock_owned, ABSOLUTE_TIMEOUT},
    [FUTEX_UNLOCK_PI] = {unlock_owned, 0},
    [FUTEX_TRYLOCK_PI] = {lock_owned, 0},
    [FUTEX_WAIT_BITSET] = {wait, ABSOLUTE_TIMEOUT | CHOOSES_CLOCK},
    [FUTEX_WAKE_BITSET] = {wake, COUNTS},
    [FUTEX_WAIT_REQUEUE_PI] = {wait_then_lock,
                               ABSOLUTE_TIMEOUT | CHOOSES_CLOCK | SECOND_WORD | ANY_BIT},
    [FUTEX_CMP_REQUEUE_PI] = {wake_to_lock, SECOND_WORD | COUNTS},
    [FUTEX_LOCK_PI2] = {lock_owned, ABSOLUTE_TIMEOUT | CHOOSES_CLOCK},
};

static long run_on_host(const uint64_t arguments[6], unsigned traits, const int64_t *time) {
    uint64_t second = traits & SECOND_WORD ? arguments[4] : 0;
    /* The words must lie in the program's shared memory, or the call could act on the loader's. */
    if (!program_accessible_size(arguments[0], FUTEX_SIZE, PROT_READ) ||
        (second && !program_accessible_size(second, FUTEX_SIZE, PROT_READ)))
        return -EFAULT;
    uint64_t fourth = traits & SECOND_WORD && traits & COUNTS ? arguments[3] : (uint64_t)time;
    uint64_t last = traits & ANY_BIT || !(traits & (COUNTS | CHOOSES_CLOCK)) ? 0 : arguments[5];
    const uint64_t sent[6] = {arguments[0], arguments[1], arguments[2], fourth, second, last};
    /* Only `time` is the runtime's. A count in the same place must never pass for it. */
    return forward_syscall_with(__NR_futex, sent, time ? FORWARD_RUNTIME_POINTERS : 0);
}

static uint64_t deadline_from(const int64_t time[2], bool is_relative) {
    if (time[0] >= INT64_MAX / (int64_t)SECOND / 2)
        return NO_DEADLINE - 1;
    uint64_t now = is_relative ? clock_now(CLOCK_MONOTONIC) : 0;
    return now + (uint64_t)time[0] * SECOND + (uint64_t)time[1];
}

SYSCALL_HANDLER(futex) {
    unsigned command = (unsigned)((int)arguments[1] & FUTEX_CMD_MASK);
    if (command >= COUNT_OF(operations) || !operations[command].run)
        return -ENOSYS;
    unsigned traits = operations[command].traits;
    bool is_realtime = arguments[1] & FUTEX_CLOCK_REALTIME;
    if (is_realtime && !(traits & CHOOSES_CLOCK))
        return -ENOSYS;

    int64_t time[2];
    bool has_time = traits & (RELATIVE_TIMEOUT | ABSOLUTE_TIMEOUT) && arguments[3];
    if (has_time && copy_from_program(time, arguments[3], sizeof time))
        return -EFAULT;
    if (has_time && (time[0] < 0 || (uint64_t)time[1] >= SECOND))
        return -EINVAL;

    uint64_t address = arguments[0], second = traits & SECOND_WORD ? arguments[4] : address;
    if (address % FUTEX_SIZE || second % FUTEX_SIZE ||
        is_host_word(address) != is_host_word(second))
        return -EINVAL;
    if (is_host_word(address))
        return run_on_host(arguments, traits, has_time ? time : NULL);
    /* Without FUTEX_PRIVATE_FLAG Linux looks up the word's page, so even a wake can give EFAULT. */
    if (!(arguments[1] & FUTEX_PRIVATE_FLAG) &&
        !(program_accessible_size(address, FUTEX_SIZE, PROT_READ) &&
          program_accessible_size(second, FUTEX_SIZE, PROT_READ)))
        return -EFAULT;
    struct request request = {
        .command = command,
        .address = address,
        .second_address = second,
        .value = (uint32_t)arguments[2],
        .third_value = traits & ANY_BIT ? ALL_BITS : (uint32_t)arguments[5],
        .second_count = (int)arguments[3],
        .deadline = {is_realtime || command == FUTEX_LOCK_PI ? CLOCK_REALTIME : CLOCK_MONOTONIC,
                     has_time ? deadline_from(time, traits & RELATIVE_TIMEOUT) : NO_DEADLINE}};
    return operations[command].run(&request);
}

void futex_wake_one(uint64_t address) {
    if (is_host_word(address))
        host_call(__NR_futex, address, FUTEX_WAKE, 1);
    else
        wake(&(struct request){.address = address, .value = 1, .third_value = ALL_BITS});
}
