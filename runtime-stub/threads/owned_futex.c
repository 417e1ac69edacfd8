/* Futexes that hold their owner's id: priority-inheriting locks, and the robust list. */
#include "state/process.h"
#include "threads/futex.h"
#include "threads/lifecycle.h"

#define MUST_WAIT 1

static long take_or_mark(uint64_t address) {
    uint32_t tid = (uint32_t)current_thread()->tid, word = 0, seen;
    do {
        uint32_t owner = word & FUTEX_TID_MASK, desired = word | FUTEX_WAITERS;
        if (owner == tid)
            return -EDEADLK;
        if (owner && !thread_with_id(current_process(), (int)owner))
            return -ESRCH;
        if (!owner)
            desired =
                tid | (word & FUTEX_OWNER_DIED) | (queue_has_waiter(address) ? FUTEX_WAITERS : 0);
        seen = word;
        if (program_compare_exchange(address, &word, desired))
            return -EFAULT;
    } while (word != seen);
    return word & FUTEX_TID_MASK ? MUST_WAIT : 0;
}

long futex_lock_owned(const struct futex_request *request) {
    for (uint64_t address = request->second_address;;) {
        queue_lock(address);
        long result = take_or_mark(address);
        /* The owner may have unlocked and ended since its id was read. */
        if (result == -ESRCH)
            result = take_or_mark(address);
        if (result != MUST_WAIT || request->command == FUTEX_TRYLOCK_PI) {
            queue_unlock(address);
            return result == MUST_WAIT ? -EAGAIN : result;
        }
        result = queue_wait(address, ALL_BITS, request->deadline);
        /* Linux restarts this wait whatever the handler asks for. */
        if (result)
            return result == -ETIMEDOUT ? result : OCALL_NOT_STARTED;
    }
}

/* While threads wait, the word keeps FUTEX_WAITERS. A word of 0 could be locked and unlocked
 * without a system call, and so without waking them. */
static long release(uint64_t address, uint32_t tid, uint32_t mark) {
    uint32_t word = tid, seen;
    do {
        if ((word & FUTEX_TID_MASK) != tid)
            return -EPERM;
        seen = word;
        bool has_waiter = mark ? word & FUTEX_WAITERS : queue_has_waiter(address);
        if (program_compare_exchange(address, &word, mark | (has_waiter ? FUTEX_WAITERS : 0)))
            return -EFAULT;
    } while (word != seen);
    return 0;
}

long futex_unlock_owned(const struct futex_request *request) {
    long result = release(request->address, (uint32_t)current_thread()->tid, 0);
    if (!result)
        queue_wake(request->address, 1, ALL_BITS);
    return result;
}

static void abandon(const struct thread *thread, uint64_t address, bool was_changing) {
    if (address % FUTEX_SIZE)
        return;
    long result = release(address, (uint32_t)thread->tid, FUTEX_OWNER_DIED);
    /* A thread that ends just after unlocking still owes the wake-up. */
    if (!result || (result == -EPERM && was_changing))
        futex_wake_one(address);
}

void thread_release_robust_futexes(struct thread *thread) {
    struct robust_list_head head;
    uint64_t list = thread->robust_list;
    thread->robust_list = 0;
    if (!list || copy_from_program(&head, list, sizeof head))
        return;
    /* The lowest bit of a link marks a priority-inheriting lock. */
    uint64_t entry = (uint64_t)head.list.next & ~1ULL, next;
    uint64_t changing = (uint64_t)head.list_op_pending & ~1ULL;
    for (int count = 0; entry != list && count < ROBUST_LIST_LIMIT; count++, entry = next & ~1ULL) {
        if (copy_from_program(&next, entry, sizeof next))
            break;
        if (entry != changing)
            abandon(thread, entry + (uint64_t)head.futex_offset, false);
    }
    if (changing)
        abandon(thread, changing + (uint64_t)head.futex_offset, true);
}

void thread_release_futexes(struct thread *thread) {
    thread_release_robust_futexes(thread);
    uint64_t address = thread->clear_tid_address;
    thread->clear_tid_address = 0;
    if (address && !copy_to_program(address, &(uint32_t){0}, sizeof(uint32_t)))
        futex_wake_one(address);
}

SYSCALL_HANDLER(set_robust_list) {
    if (arguments[1] != sizeof(struct robust_list_head))
        return -EINVAL;
    current_thread()->robust_list = arguments[0];
    return 0;
}
