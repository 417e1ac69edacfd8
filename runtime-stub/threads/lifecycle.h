/* Making, stopping and ending threads. */
#pragma once
#include "state/thread.h"

struct thread_group {
    struct lock lock;
    struct thread *first;
    uint32_t count;
    struct thread *survivor; /* during an exec or exit: the thread for which all others end */
};

struct clone_request {
    uint64_t flags; /* without the exit signal */
    int exit_signal;
    uint64_t stack_pointer;                /* 0 keeps the caller's */
    uint64_t parent_tid, child_tid, pidfd; /* addresses in the program */
    uint64_t tls;
};

/* What a child takes from the thread that made it. Plain data, fit to send to another enclave. */
struct thread_image {
    struct context context;
    uint64_t fs_base, gs_base;
    uint64_t clear_tid_address, set_tid_address;
    uint64_t signal_mask;
    const struct landlock *landlock; /* in the arena, which a child gets too */
    stack_t alternate_stack;
    uint8_t vector_state[VECTOR_STATE_LIMIT];
};

/* The calling thread as the child that `request` describes will start. */
void thread_image_capture(struct thread_image *image, const struct clone_request *request);

/* Takes a slot that ENTER_THREAD will start from `image`, as a member of `process`. Reports a lack
 * and returns NULL. If the process's pid is 0, the thread's id becomes its pid. */
struct thread *thread_prepare(struct process *process, const struct thread_image *image);

/* Takes back a prepared slot that never started, or whose host process has left during an OCALL.
 * False for a thread that is still inside. */
bool thread_reclaim(struct thread *thread);

/* Makes the caller the one thread of `process`, whatever its group held; `threads` may be NULL.
 * A child passes the image of its parent, anyone else NULL. The thread's id must be the process's,
 * if that is known. */
void thread_become_only(struct process *process, const struct thread_image *image);

/* Returns once no other thread of the enclave runs program code or holds a lock. */
void threads_stop_others(void);
void threads_resume_others(void);

/* Returns once the caller is alone. Of several callers, all but the first end. */
void threads_end_others(bool is_for_exec);

/* Ends the caller if another thread is in threads_end_others. */
void thread_end_if_asked(struct thread *thread);

/* The block stays readable even if its thread ends meanwhile. */
struct thread *thread_with_id(const struct process *process, int tid);

long create_thread(const struct clone_request *request);
_Noreturn void thread_end(int status);

/* Before the process ends: settles what outlives it, in shared memory and in mapped files. */
void process_release_shared_state(void);

/* In a thread that thread_prepare or create_thread has set up, before it runs the program. */
void thread_begin(void);

/* Releases the thread's robust futexes, and clears and wakes its tid word. */
void thread_release_futexes(struct thread *thread);
void thread_release_robust_futexes(struct thread *thread);
