/* fork and vfork. The host makes the process; the enclave's state follows over a channel. */
#include <linux/sched.h>

#include "boundary/arena.h"
#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "files/files.h"
#include "marshal/forward.h"
#include "marshal/hooks.h"
#include "marshal/program_memory.h"
#include "memory/memory.h"
#include "process/exec.h"
#include "process/snapshot.h"
#include "process/spawn.h"
#include "signals/signals.h"
#include "threads/relatives.h"

#define FAILED_CHILD_STATUS 125

/* Two enclaves cannot keep one table of descriptors, directories or handlers between them. */
#define UNSUPPORTED_FLAGS (CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_INTO_CGROUP)

/* Such a child has one id for its parent and another for itself, and both are the host's choice. */
static bool enters_pid_namespace(const struct clone_request *request) {
    return request->flags & CLONE_NEWPID || current_process()->forks_into_pid_namespace;
}

static enum kinship kinship_for(const struct clone_request *request) {
    if (request->flags & CLONE_PARENT)
        return COLLATERAL;
    return request->exit_signal == SIGCHLD && signals_leave_no_zombies() ? UNAWAITED_CHILD : CHILD;
}

/* Returns the child's id, and under CLONE_PIDFD its descriptor. */
static long ask_for_process(enum ocall_code code, const struct clone_request *request, uint64_t tcs,
                            int *pidfd) {
    uint64_t flags = request->flags | request->exit_signal;
    uint64_t descriptor;
    SCOPED_STAGING();
    long pid = ocall(code, flags, tcs, enters_pid_namespace(request) ? 0 : stage_taken_ids());
    copy_from_untrusted(&descriptor, current_thread()->untrusted_staging, sizeof descriptor);
    bool has_pidfd = pid > 0 && (flags & CLONE_PIDFD);
    require_possible_answer(!has_pidfd || descriptor <= INT32_MAX, "OCALL", code, "descriptor");
    *pidfd = has_pidfd ? (int)descriptor : -1;
    return pid;
}

static long tell_parent(const struct clone_request *request, int pid, int pidfd) {
    if (request->flags & CLONE_PARENT_SETTID)
        copy_to_program(request->parent_tid, &pid, sizeof pid);
    if (pidfd >= 0) {
        files_note_new_descriptor(pidfd, pidfd, true);
        signals_note_pidfd(pidfd, pid);
        copy_to_program(request->pidfd, &pidfd, sizeof pidfd);
    }
    return pid;
}

bool process_prepare_copy(bool is_for_exec) {
    return memory_may_be_copied(is_for_exec) && files_prepare_copy(is_for_exec);
}

static long fork_into_new_enclave(const struct clone_request *request) {
    struct inheritance inheritance = {.process = current_process(), .clone_flags = request->flags};
    thread_image_capture(&inheritance.thread, request);
    struct channel channel;
    int pidfd;

    /* The host's copy of the descriptors and the snapshot must show the same moment. */
    threads_stop_others();
    long pid =
        process_prepare_copy(false) ? ask_for_process(OCALL_FORK, request, 0, &pidfd) : -ENOMEM;
    if (pid > 0) {
        bool is_apart = enters_pid_namespace(request);
        note_child(current_process(), (int)pid, kinship_for(request), is_apart);
        inheritance.pid = is_apart ? 0 : (int)pid;
        inheritance.pid_in_parent = (int)pid;
    }
    struct relatives *relatives = inheritance.relatives =
        inheritance.pid ? relatives_for_child() : NULL;
    long result = pid < 0 ? pid : channel_open(&channel, CHANNEL_PARENT, BOOT_FORK_CHILD);
    if (result == 0)
        result = snapshot_send(&channel, &inheritance);
    threads_resume_others();
    arena_free(relatives);
    if (pid < 0)
        return pid;

    /* An empty message says that the child is complete. */
    if (result == 0)
        result = channel_receive(&channel, NULL, 0);
    ocall(OCALL_CHANNEL_CLOSE, result < 0, 0, 0);
    if (result == 0)
        return tell_parent(request, (int)pid, pidfd);
    note_child_reaped((int)pid);
    if (pidfd >= 0)
        host_call(__NR_close, pidfd);
    return -ENOMEM;
}

/* Of a copy of its parent's structure, clears what a child does not inherit. */
static void start_afresh(struct process *child, uint64_t flags, struct relatives *relatives) {
    child->relatives = relatives;
    child->pid = child->pid_in_parent = 0;
    child->has_had_child = child->adopts_orphans = child->forks_into_pid_namespace = false;
    child->entered_user_namespace |= (flags & CLONE_NEWUSER) != 0;
}

static void free_vfork_child(struct vfork_child *child) {
    files_destroy(child->process.files);
    exec_plan_free(child->exec_plan);
    signals_forget_sources(child->process.signals);
    arena_free(child->process.signals);
    arena_free(child->process.threads);
    arena_free(child->process.relatives);
    arena_free(child);
}

static struct vfork_child *create_vfork_child(const struct clone_request *request,
                                              struct files *files) {
    struct vfork_child *child = arena_require(sizeof *child);
    struct process *parent = current_process();
    child->process = *parent;
    child->process.borrows_enclave = true;
    child->process.threads = NULL;
    child->process.vfork_parent = enters_pid_namespace(request) ? NULL : parent;
    child->process.vfork_kinship = kinship_for(request);
    start_afresh(&child->process, request->flags,
                 child->process.vfork_parent ? relatives_for_child() : NULL);
    child->process.files = files;
    struct signal_actions *signals = child->process.signals = arena_require(sizeof *signals);
    lock_acquire(&parent->signals->lock);
    memcpy(signals->actions, parent->signals->actions, sizeof signals->actions);
    signals->handled = parent->signals->handled;
    lock_release(&parent->signals->lock);
    signals->sources.ticket_floor = signals->sources.latest_ticket =
        parent->signals->sources.latest_ticket;
    return child;
}

/* If this fails, the new enclave ends by itself, and the program sees that in its status. */
static void send_exec_plan(struct vfork_child *child, struct inheritance *inheritance) {
    inheritance->process = &child->process;
    inheritance->exec_plan = child->exec_plan;
    struct channel channel;
    if (channel_open(&channel, CHANNEL_PARENT, BOOT_EXEC_CHILD) < 0)
        return;
    threads_stop_others();
    snapshot_send(&channel, inheritance);
    threads_resume_others();
}

/* A vfork child runs in its parent's memory, so it needs only a thread slot of this enclave. */
static long lend_enclave(const struct clone_request *request) {
    struct files *files = files_copy();
    if (!files)
        return -ENOMEM;
    struct vfork_child *child = create_vfork_child(request, files);
    struct inheritance inheritance = {};
    thread_image_capture(&inheritance.thread, request);
    struct thread *thread = thread_prepare(&child->process, &inheritance.thread);
    int pidfd;
    long pid = -EAGAIN;
    if (thread) {
        /* Do not rest before the check below: a stopper would wait for a killed child for ever. */
        current_thread()->is_resting = true;
        pid = ask_for_process(OCALL_VFORK, request, thread_tcs_address(thread), &pidfd);
        /* The child must be out for good, or the host could run both on the program's one stack. */
        if (!thread_reclaim(thread))
            abort_enclave("a vfork child was killed while it ran in its parent's enclave");
        current_thread()->is_resting = false;
        thread_rest_if_asked(current_thread());
    }
    if (pid > 0) {
        if (!child->process.vfork_parent || !child->process.pid)
            note_child(current_process(), (int)pid, child->process.vfork_kinship,
                       !child->process.vfork_parent);
        else if (child->process.pid != pid)
            abort_enclave("the host gave a vfork child two ids");
        inheritance.pid_in_parent = (int)pid;
        if (child->exec_plan)
            send_exec_plan(child, &inheritance);
        ocall(OCALL_CHANNEL_CLOSE, false, 0, 0);
    }
    free_vfork_child(child);
    return pid > 0 ? tell_parent(request, (int)pid, pidfd) : pid;
}

long create_process(const struct clone_request *request) {
    if (request->flags & UNSUPPORTED_FLAGS)
        return -EINVAL;
    if ((request->flags & CLONE_PIDFD) &&
        program_accessible_size(request->pidfd, sizeof(int), PROT_WRITE) < sizeof(int))
        return -EFAULT;
    memory_write_back(0, UINT64_MAX, WRITE_BACK_KEEP);
    if (!(request->flags & CLONE_VM))
        return fork_into_new_enclave(request);
    /* glibc's posix_spawn resets the handlers itself if CLONE_CLEAR_SIGHAND is refused. */
    if (request->flags & CLONE_CLEAR_SIGHAND)
        return -EINVAL;
    return lend_enclave(request);
}

SYSCALL_HANDLER(fork) {
    return create_process(&(struct clone_request){.exit_signal = SIGCHLD});
}

SYSCALL_HANDLER(vfork) {
    return create_process(
        &(struct clone_request){.flags = CLONE_VM | CLONE_VFORK, .exit_signal = SIGCHLD});
}

/* The host's execve has already closed the descriptors. */
static _Noreturn void start_exec_child(struct inheritance *inheritance) {
    struct process *process = inheritance->process;
    process->memory = address_space_create();

    inheritance->thread.signal_mask = inheritance->exec_plan->signal_mask;
    inheritance->thread.clear_tid_address = inheritance->thread.set_tid_address = 0;
    thread_become_only(process, &inheritance->thread);
    files_drop_close_on_exec();
    ocall(OCALL_CHANNEL_CLOSE, false, 0, 0);
    exec_plan_run(inheritance->exec_plan);
}

void boot_child(const struct untrusted_boot *trusted_copy) {
    /* Signals wait in the host until the program's own mask is known. */
    current_thread()->signals.mask = ~0ULL;
    struct channel channel;
    struct inheritance inheritance = {};
    long result = channel_open(&channel, CHANNEL_CHILD, trusted_copy->kind);
    if (result == 0)
        result = snapshot_receive(&channel, &inheritance);
    if (result == 0 && !inheritance.exec_plan)
        result = channel_send(&channel, NULL, 0);
    if (result < 0) {
        ocall_close_enclave();
        ocall_final(OCALL_EXIT, FAILED_CHILD_STATUS);
    }

    struct process *process = current_process();
    if (!inheritance.exec_plan) {
        signals_forget_sources(process->signals);
        arena_free(process->relatives);
        start_afresh(process, inheritance.clone_flags, inheritance.relatives);
        process->pid = inheritance.pid;
    }
    process->pid_in_parent = inheritance.pid_in_parent;
    process->vfork_parent = NULL;
    process->borrows_enclave = false;
    files_note_threads(false);
    if (inheritance.exec_plan)
        start_exec_child(&inheritance);
    thread_become_only(process, &inheritance.thread);
    if (inheritance.clone_flags & CLONE_CLEAR_SIGHAND)
        signals_reset_handlers();
    memory_finish_adoption();
    ocall(OCALL_CHANNEL_CLOSE, false, 0, 0);
    return_to_program();
}
