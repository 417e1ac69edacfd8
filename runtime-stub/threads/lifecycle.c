/* Starting and ending threads. */
#include "threads/lifecycle.h"

#include "boundary/arena.h"
#include "boundary/ocall.h"
#include "boundary/vector_state.h"
#include "files/descriptors.h"
#include "marshal/program_memory.h"
#include "memory/mapping_tree.h"
#include "state/enclave.h"
#include "threads/hooks.h"
#include "threads/relatives.h"
#include "threads/slots.h"

#include <linux/sched.h>

void thread_image_capture(struct thread_image *image, const struct clone_request *request) {
    struct thread *thread = current_thread();
    uint64_t flags = request->flags;
    memset(image, 0, offsetof(struct thread_image, vector_state));
    image->context = thread->context;
    image->context.registers[RAX] = 0;
    if (request->stack_pointer)
        image->context.registers[RSP] = request->stack_pointer;
    image->fs_base = flags & CLONE_SETTLS ? request->tls : read_fs_base();
    image->gs_base = thread->gs_base;
    image->landlock = thread->landlock;
    image->clear_tid_address = flags & CLONE_CHILD_CLEARTID ? request->child_tid : 0;
    image->set_tid_address = flags & CLONE_CHILD_SETTID ? request->child_tid : 0;
    image->signal_mask = thread->signals.mask;
    if ((flags & (CLONE_VM | CLONE_VFORK)) != CLONE_VM)
        image->alternate_stack = thread->signals.alternate_stack;
    vector_state_borrow();
    memcpy(image->vector_state, saved_vector_state(thread), sizeof image->vector_state);
}

static void apply_image(struct thread *thread, const struct thread_image *image) {
    thread->context = image->context;
    thread->fs_base = image->fs_base;
    thread->gs_base = image->gs_base;
    thread->landlock = image->landlock;
    thread->clear_tid_address = image->clear_tid_address;
    thread->set_tid_address = image->set_tid_address;
    thread->signals.mask = thread->signals.host_mask = image->signal_mask;
    thread->signals.alternate_stack = image->alternate_stack;
    memcpy(saved_vector_state(thread), image->vector_state, sizeof image->vector_state);
    thread->vector_state_saved = true;
}

static void join_group(struct thread *thread, struct process *process) {
    if (!process->threads)
        process->threads = arena_require(sizeof *process->threads);
    struct thread_group *group = process->threads;
    thread->process = process;
    SCOPED_LOCK(&group->lock);
    thread->previous = NULL;
    thread->next = group->first;
    if (group->first)
        group->first->previous = thread;
    group->first = thread;
    group->count++;
}

/* Returns how many threads are left. */
static uint32_t leave_group(const struct thread *thread) {
    struct thread_group *group = thread->process->threads;
    SCOPED_LOCK(&group->lock);
    *(thread->previous ? &thread->previous->next : &group->first) = thread->next;
    if (thread->next)
        thread->next->previous = thread->previous;
    return --group->count;
}

struct thread *thread_with_id(const struct process *process, int tid) {
    struct thread_group *group = process->threads;
    SCOPED_LOCK(&group->lock);
    struct thread *thread = group->first;
    while (thread && thread->tid != tid)
        thread = thread->next;
    return thread;
}

/* Both the parent and the new thread hear the id from the host; the first to do so records it. */
static void record_id(struct thread *thread, long untrusted_id) {
    int tid = (int)untrusted_id, known = 0;
    if (untrusted_id <= 0 || untrusted_id > LARGEST_ID)
        abort_enclave("the host gave a thread an impossible id");
    const struct thread *holder = thread_with_id(current_process(), tid);
    __atomic_compare_exchange_n(&thread->tid, &known, tid, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    if ((holder && holder != thread) || (known && known != tid))
        abort_enclave("the host gave two threads one id, or one thread two");
}

/* The thread may enter from here on, but goes no further until its `start_lock` is released. */
static struct thread *prepare_held(struct process *process, const struct thread_image *image) {
    struct thread *thread = slot_reserve();
    if (!thread)
        return NULL;
    apply_image(thread, image);
    thread->needs_attention = true;
    join_group(thread, process);
    lock_acquire(&thread->start_lock);
    __atomic_store_n(&thread->slot_state, SLOT_STARTING, __ATOMIC_RELEASE);
    return thread;
}

struct thread *thread_prepare(struct process *process, const struct thread_image *image) {
    struct thread *thread = prepare_held(process, image);
    if (thread)
        lock_release(&thread->start_lock);
    return thread;
}

static bool withdraw_start(struct thread *thread) {
    uint32_t starting = SLOT_STARTING;
    return __atomic_compare_exchange_n(&thread->slot_state, &starting, SLOT_RESERVED, false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void give_up_slot(struct thread *thread) {
    leave_group(thread);
    slot_free(thread);
}

bool thread_reclaim(struct thread *thread) {
    if (!withdraw_start(thread) && (!__atomic_exchange_n(&thread->ocall_rsp, 0, __ATOMIC_SEQ_CST) ||
                                    thread->locks_held || thread->is_queued))
        return false;
    give_up_slot(thread);
    return true;
}

static void learn_own_id(struct thread *thread) {
    record_id(thread, (long)read_untrusted(&thread->untrusted->tid));
    struct process *process = thread->process;
    if (process->pid)
        return;
    process->pid = thread->tid;
    /* Only in a pid namespace that the program made, not in one that the host started it in. */
    process->adopts_orphans = process->pid == 1 && process->executable && !process->vfork_parent;
    if (process->vfork_parent) /* before it runs, since its parent hears only when it has left */
        note_child(process->vfork_parent, process->pid, process->vfork_kinship, false);
}

static void publish_own_id(struct thread *thread) {
    if (thread->set_tid_address)
        copy_to_program(thread->set_tid_address, &thread->tid, sizeof thread->tid);
}

void thread_become_only(struct process *process, const struct thread_image *image) {
    struct thread *thread = current_thread();
    if (process->threads)
        *process->threads = (struct thread_group){};
    join_group(thread, process);
    thread->tid = process->pid;
    learn_own_id(thread);
    if (image) {
        apply_image(thread, image);
        set_fs_base(image->fs_base);
        publish_own_id(thread);
    }
}

void thread_begin(void) {
    struct thread *thread = current_thread();

    set_fs_base(thread->fs_base);
    thread_rest_if_asked(thread);
    /* Wait until the creator has stored the id for CLONE_PARENT_SETTID, which Linux does before the
     * thread runs. */
    lock_acquire(&thread->start_lock);
    lock_release(&thread->start_lock);
    learn_own_id(thread);
    publish_own_id(thread);
}

long create_thread(const struct clone_request *request) {
    struct thread_image image;
    thread_image_capture(&image, request);
    struct thread *thread = prepare_held(current_process(), &image);
    if (!thread)
        return -EAGAIN;
    SCOPED_STAGING();
    long tid =
        ocall(OCALL_THREAD_START, thread_tcs_address(thread), request->flags, stage_taken_ids());
    if (is_error(tid)) {
        if (!withdraw_start(thread))
            abort_enclave("the host started a thread that it said it could not start");
        lock_release(&thread->start_lock);
        give_up_slot(thread);
        return tid == -ENOMEM || tid == -EINVAL ? tid : -EAGAIN;
    }
    if (tid == current_process()->pid || kinship_of((int)tid) != STRANGER)
        abort_enclave("the host gave a new thread the id of one of its relatives");
    record_id(thread, tid);
    if (request->flags & CLONE_PARENT_SETTID)
        copy_to_program(request->parent_tid, &thread->tid, sizeof thread->tid);
    lock_release(&thread->start_lock);
    return tid;
}

void thread_end(int status) {
    struct thread *thread = current_thread();
    struct process *process = thread->process;
    signals_leave_thread(thread);
    thread_release_robust_futexes(thread);
    if (process->threads->count == 1) {
        /* The last thread does not free its slot: if this is a vfork child, the parent does. */
        process_release_shared_state();
        ocall_final(OCALL_THREAD_EXIT, (uint64_t)status);
    }
    thread_release_futexes(thread);
    if (!leave_group(thread))
        process_release_shared_state();
    ocall_end_thread(status);
}

void process_release_shared_state(void) {
    struct thread *thread = current_thread();
    struct mapping shared;
    /* Other threads may hold robust locks that another process waits for, or go on storing through
     * a mapping that has been written back. */
    if (current_files()->has_stored_files || memory_next_mapping(manifest()->enclave_size, &shared))
        threads_end_others(false);
    thread_release_robust_futexes(thread);
    if (thread->process->borrows_enclave)
        thread_release_futexes(thread);
    else
        memory_write_back(0, UINT64_MAX, WRITE_BACK_UNMAP);
    files_sync(SYNC_LEAVING);
}

SYSCALL_HANDLER(exit) {
    thread_end((int)arguments[0]);
}

SYSCALL_HANDLER(exit_group) {
    if (arguments[0] & 0xff)
        memory_explain_failure();
    process_release_shared_state();
    ocall_final(OCALL_EXIT, arguments[0] & 0xff);
}

SYSCALL_HANDLER(gettid) {
    return current_thread()->tid;
}

SYSCALL_HANDLER(set_tid_address) {
    current_thread()->clear_tid_address = arguments[0];
    return current_thread()->tid;
}
