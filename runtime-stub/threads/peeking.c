/* The calls that look into a process. They work on the caller's own. An enclave's memory is closed
 * to every other, and an address that is meant for another process may still be a secret here. */
#include "marshal/vectors.h"
#include "state/process.h"
#include "threads/futex.h"
#include "threads/lifecycle.h"
#include <linux/mman.h>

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

SYSCALL_HANDLER(process_vm_readv) {
    int id = (int)arguments[0];
    if (arguments[5] || arguments[2] > MOST_PIECES || arguments[4] > MOST_PIECES)
        return -EINVAL;
    if (!id || !thread_with_id(current_process(), id))
        return refuse_other_process(id);
    SCOPED_VECTOR(local) = {};
    SCOPED_VECTOR(remote) = {};
    long error = vector_read(&local, arguments[1], arguments[2]);
    error = error || !local.size ? error : vector_read(&remote, arguments[3], arguments[4]);
    if (error || !remote.size)
        return error;
    bool reads = number == __NR_process_vm_readv;
    const struct vector *from = reads ? &remote : &local, *to = reads ? &local : &remote;
    size_t size = smaller(vector_usable_size(from, PROT_READ), vector_usable_size(to, PROT_WRITE));
    uint8_t bytes[PAGE_SIZE];
    size_t done = 0;
    for (size_t step = sizeof bytes; step == sizeof bytes; done += step) {
        step = vector_copy(from, done, bytes, smaller(size - done, sizeof bytes), true);
        step = vector_copy(to, done, bytes, step, false);
    }
    return (long)done ?: -EFAULT;
}
