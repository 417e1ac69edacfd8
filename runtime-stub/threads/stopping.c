/* One thread bringing the others to rest for a fork, or to their end for an exec. */
#include <asm/unistd.h>

#include "boundary/ocall.h"
#include "process/process.h"
#include "threads/lifecycle.h"

#define POLL_NANOSECONDS 20000

static struct thread *stopper_of(const struct thread *thread) {
    struct thread *stopper = __atomic_load_n(&thread->process->threads->stopper, __ATOMIC_SEQ_CST);
    return stopper == thread ? NULL : stopper;
}

void thread_rest_if_asked(struct thread *thread) {
    /* Resting is itself an OCALL, which would ask again. */
    if (thread->is_resting || !thread->process || !thread->process->threads)
        return;
    thread->is_resting = true;
    for (;;) {
        uint32_t ticket = sleep_ticket();
        if (!stopper_of(thread) || thread->process->threads->ending)
            break;
        sleep_until_woken(ticket);
    }
    thread->is_resting = false;
}

void thread_end_if_asked(struct thread *thread) {
    if (stopper_of(thread) && thread->process->threads->ending)
        thread_end(0);
}

static bool is_at_rest(const struct thread *thread) {
    return __atomic_load_n(&thread->ocall_rsp, __ATOMIC_SEQ_CST) && thread->left_without_locks;
}

static void pause_briefly(void) {
    size_t mark = staging_mark();
    uint64_t untrusted_time = staging_push((uint64_t[2]){0, POLL_NANOSECONDS}, 16);
    ocall_internal_syscall(__NR_nanosleep, (uint64_t[6]){untrusted_time});
    staging_release(mark);
}

/* Returns whether every other thread had obeyed already. */
static bool urge_others(struct thread_group *group) {
    bool all_obeyed = true;
    lock_acquire(&group->lock);
    for (struct thread *other = group->first; other; other = other->next) {
        if (other == current_thread())
            continue;
        __atomic_store_n(&other->needs_attention, true, __ATOMIC_SEQ_CST);
        if (!group->ending && is_at_rest(other))
            continue;
        all_obeyed = false;
        if (other->tid && (group->ending || !other->ocall_rsp))
            ocall(OCALL_THREAD_INTERRUPT, (uint64_t)other->tid, 0, 0);
    }
    lock_release(&group->lock);
    return all_obeyed;
}

static void stop_others(bool for_good) {
    struct thread *thread = current_thread(), *none = NULL;
    struct thread_group *group = thread->process->threads;
    while (!__atomic_compare_exchange_n(&group->stopper, &none, thread, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
        thread_rest_if_asked(thread);
        thread_end_if_asked(thread);
        none = NULL;
    }
    group->ending = for_good;
    if (for_good && group->count > 1)
        wake_sleepers();
    while (!urge_others(group))
        pause_briefly();
}

void threads_stop_others(void) {
    stop_others(false);
}

void threads_resume_others(void) {
    struct thread_group *group = current_process()->threads;
    group->ending = false;
    __atomic_store_n(&group->stopper, NULL, __ATOMIC_SEQ_CST);
    if (group->count > 1)
        wake_sleepers();
}

void threads_end_others(void) {
    stop_others(true);
    threads_resume_others();
    current_thread()->tid = current_process()->pid;
}
