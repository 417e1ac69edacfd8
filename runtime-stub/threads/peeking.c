/* The calls that look into a process. They work on the caller's own. An enclave's memory is closed
 * to every other, and an address that is meant for another process may still be a secret here. */
#include "state/process.h"
#include "threads/futex.h"
#include "threads/lifecycle.h"

#define MOST_PIECES 1024 /* Linux's UIO_MAXIOV */

/* What is left of an iovec, and the list of those that follow. */
struct cursor {
    uint64_t address, size, list, count;
};

static long refuse_other_process(int id) {
    return id <= 0 || host_call(__NR_getpgid, id) == -ESRCH ? -ESRCH : -EPERM;
}

SYSCALL_HANDLER(get_robust_list) {
    int tid = (int)arguments[0];
    struct thread *thread = tid ? thread_with_id(current_process(), tid) : current_thread();
    if (!thread)
        return refuse_other_process(tid);
    return copy_to_program(arguments[2], &(size_t){sizeof(struct robust_list_head)}, sizeof(size_t))
               ?: copy_to_program(arguments[1], &thread->robust_list, sizeof(uint64_t));
}

/* Returns how many bytes come next within one page, which is 0 at the end, or an errno. */
static long advance(struct cursor *cursor, uint64_t step) {
    cursor->address += step;
    cursor->size -= step;
    for (; !cursor->size && cursor->count; cursor->count--, cursor->list += 2 * sizeof(uint64_t))
        if (copy_from_program(cursor, cursor->list, 2 * sizeof(uint64_t)))
            return -EFAULT;
    uint64_t in_page = smaller(cursor->size, PAGE_SIZE - cursor->address % PAGE_SIZE);
    return cursor->size > INT64_MAX ? -EINVAL : (long)in_page;
}

SYSCALL_HANDLER(process_vm_readv) {
    int id = (int)arguments[0];
    if (arguments[5] || arguments[2] > MOST_PIECES || arguments[4] > MOST_PIECES)
        return -EINVAL;
    if (!id || !thread_with_id(current_process(), id))
        return refuse_other_process(id);
    struct cursor sides[] = {{0, 0, arguments[1], arguments[2]},
                             {0, 0, arguments[3], arguments[4]}};
    bool reads = number == __NR_process_vm_readv;
    struct cursor *from = &sides[reads], *to = &sides[!reads];
    uint8_t bytes[PAGE_SIZE];
    for (long done = 0, step = 0;; done += step) {
        long readable = advance(from, step), writable = advance(to, step);
        step = readable < writable ? readable : writable;
        if (step <= 0 || copy_from_program(bytes, from->address, step) ||
            copy_to_program(to->address, bytes, step))
            return done ?: step > 0 ? -EFAULT : step;
    }
}
