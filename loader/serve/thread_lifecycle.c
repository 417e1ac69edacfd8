#include "serve/thread_lifecycle.h"

#include <linux/sched.h>

#include "enclave/build.h"
#include "enclave/settings.h"
#include "host/exitless.h"
#include "host/finish.h"
#include "host/shuffle_timer.h"
#include "host/signals.h"
#include "serve/entry_loop.h"
#include "serve/process/borrowing.h"
#include "serve/process/mailboxes.h"
#include "serve/taken_ids.h"

void thread_enter_at_start(struct host_thread *thread, const struct untrusted_boot *boot) {
    threads_note_platform_started();
    exitless_start();
    shuffle_timer_start(thread);
    thread->shared->uses_exitless = settings.exitless && !settings.trace;
    thread->entry_code = enclave_start_code();
    thread->entry_argument = (uint64_t)boot;
    /* A child takes no signal until its enclave has the state to handle it. */
    thread->shared->signal_mask = boot->kind == BOOT_PROGRAM ? boot->signal_mask : ALL_SIGNALS;
    reapply_signal_mask(thread);
}

static void begin_cloned_thread(void *argument) {
    struct host_thread *thread = argument;
    while (id_is_taken(staging_of(thread), thread->tid)) {
        host_syscall(__NR_exit, 0);
    }
    platform_thread_start(thread->platform_area, thread);
    thread->shared->tid = thread->tid;
    if (thread->process->leader == thread) {
        thread->process->pid = (int)thread->tid;
        borrowing_begin(thread);
        mailbox_claim(thread->process);
    }
    shuffle_timer_start(thread);
    reapply_signal_mask(thread);
    thread_run(thread);
}

long thread_clone(struct host_thread *thread, uint64_t flags, int *pidfd,
                  const struct taken_ids *taken) {
    /* The child gets a copy, since a thread may look only after its creator has gone on. */
    taken = taken ?: &(const struct taken_ids){};
    memcpy(staging_of(thread), taken, sizeof *taken + taken->count * sizeof *taken->ids);
    /* The child must take no signal before it has an alternate stack and a GS base of its own. */
    uint64_t mask = block_all_signals();
    flags |= CLONE_VM | CLONE_CHILD_CLEARTID;
    flags |= flags & CLONE_THREAD ? CLONE_PARENT_SETTID : CLONE_CHILD_SETTID;
    void *parent_word = flags & CLONE_THREAD ? (void *)&thread->tid : pidfd;
    long result;
    for (uint64_t discarded = 0;;) {
        result = clone_onto_stack(flags, thread->stack_top, parent_word, &thread->tid, thread,
                                  begin_cloned_thread);
        if (!id_is_taken(taken, result)) {
            break;
        }
        thread_wait_until_gone(thread);
        if (!(flags & CLONE_THREAD)) {
            discard_child(result, flags, pidfd);
        }
        if (!may_try_another_id(taken, &discarded)) {
            result = -EAGAIN;
            break;
        }
    }
    set_signal_mask(mask);
    return result;
}

long thread_start(struct host_thread *creator, uint64_t tcs, uint64_t flags,
                  const struct taken_ids *taken) {
    struct host_thread *thread = thread_prepare(tcs, creator);
    if (!thread) {
        return -EAGAIN;
    }
    bool is_exitless = creator->shared->uses_exitless || creator->calls_before_exitless != 0;
    thread->shared->uses_exitless = is_exitless && (flags & CLONE_FILES);
    flags &= CLONE_FS | CLONE_FILES | CLONE_SYSVSEM;
    __atomic_add_fetch(&creator->process->thread_count, 1, __ATOMIC_RELAXED);
    long tid = thread_clone(thread, flags | CLONE_THREAD | CLONE_SIGHAND, NULL, taken);
    if (tid < 0) {
        __atomic_sub_fetch(&creator->process->thread_count, 1, __ATOMIC_RELAXED);
    }
    return tid;
}

[[noreturn]] static void end_thread(struct host_thread *thread, int status) {
    struct host_process *process = thread->process;
    shuffle_timer_stop(thread);
    thread_give_counts_to_process(thread);
    if (process->stand_in == thread->tid) {
        process->stand_in = 0;
    }
    if (__atomic_sub_fetch(&process->thread_count, 1, __ATOMIC_ACQ_REL) == 0) {
        die_if_signalled(process);
        exitless_retire_workers();
        process_finish(process);
    }
    platform_thread_end();
    for (;;) {
        host_syscall(__NR_exit, status);
    }
}

static bool change_leader_state(struct host_process *process, uint32_t from, uint32_t to) {
    return __atomic_compare_exchange_n(&process->leader_state, &from, to, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

long thread_exit(struct host_thread *thread, int status) {
    struct host_process *process = thread->process;
    block_all_signals();
    return_untaken_signals(thread);
    if (thread != process->leader) {
        end_thread(thread, status);
    }
    /* Rights belong to a thread, and the leader must not give its own to another's new program. */
    if (change_leader_state(process, LEADER_RUNS, LEADER_IS_GONE) || process->uses_landlock ||
        process->wanted_rights != thread->rights_history) {
        process->leader = NULL;
        store_and_wake(&process->leader_state, LEADER_IS_GONE);
        end_thread(thread, status);
    }
    store_and_wake(&process->leader_state, LEADER_WAITS);
    wait_while_equal(&process->leader_state, LEADER_WAITS);
    reapply_signal_mask(thread);
    return process->pid;
}

void threads_prepare_exec(const struct host_thread *thread) {
    if (thread != thread->process->leader) {
        thread->process->wanted_rights = thread->rights_history;
        change_leader_state(thread->process, LEADER_RUNS, LEADER_IS_WANTED);
    }
}

void threads_wait_for_exec(struct host_thread *thread) {
    /* An enclave that sees no other thread has not asked, but the leader may still be leaving. */
    threads_prepare_exec(thread);
    threads_wait_until_others_gone(thread);
    wait_while_equal(&thread->process->leader_state, LEADER_IS_WANTED);
}

long thread_hand_over_to_leader(struct host_thread *thread) {
    struct host_process *process = thread->process;
    struct host_thread *leader = process->leader;
    if (process->leader_state != LEADER_WAITS) {
        process->stand_in = leader == thread ? 0 : thread->tid;
        return thread->tid;
    }
    /* A TCS is bound to no host thread, so the leader can answer this thread's OCALL. */
    block_all_signals();
    struct untrusted_thread *shared = thread->shared;
    thread->shared = leader->shared;
    leader->shared = shared;
    shared->tid = leader->tid;
    threads_swap_slots(thread, leader);
    store_and_wake(&process->leader_state, LEADER_RUNS);
    end_thread(thread, 0);
}
