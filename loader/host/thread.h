/* What the loader records of each host process and thread. A thread serves one TCS, and its record
 * is kept for the next thread of that slot. */
#pragma once
#include <linux/futex.h>

#include "abi/boundary.h"
#include "base/lock.h"
#include "host/hidden_descriptors.h"

struct exit_counts {
    uint64_t exits;
    uint64_t ocalls;
};

/* The kernel cannot give a thread the process's id without a real exec. So if another thread makes
 * an exec in place, the leader stays, and goes on in that one's stead. */
enum leader_state {
    LEADER_RUNS,
    LEADER_IS_WANTED, /* by an exec that has begun */
    LEADER_WAITS,     /* out of the enclave, for that exec */
    LEADER_IS_GONE,   /* it ended before any exec wanted it */
};

/* A vfork child shares the loader's memory with its parent. So state of one process is kept here,
 * not in globals. */
struct host_process {
    int pid;
    uint32_t thread_count;
    struct host_thread *leader; /* the thread whose id is the process's; NULL once it has ended */
    uint32_t leader_state;      /* a futex */
    uint64_t wanted_rights;     /* the `rights_history` of the thread that wants the leader */
    uint32_t stand_in;          /* the thread that made an exec with the leader gone, or 0 */
    uint32_t timer_id_end;      /* above the id of every POSIX timer made so far */
    uint64_t ignored_relayed_signals; /* of ALWAYS_RELAYED_SIGNALS, those the program ignores */
    uint64_t fatal_signals;           /* those whose action is the default, and ends the process */
    bool relays_fatal_signals;        /* since OCALL_RELAY_FATAL_SIGNALS */
    int ending_signal;                /* the first of those that was relayed, or 0 */
    uint32_t mailbox;                 /* its index plus 1, or 0 */
    uint64_t last_ticket_to_take;     /* while the enclave collects its notes, and otherwise 0 */
    bool lack_of_mailbox_was_reported;
    bool uses_landlock; /* so its threads may differ in their rights */
    bool is_vfork_child;
    const struct host_thread *tied_to; /* these two are serve/process/borrowing.c's */
    struct lock *parents_hidden_lock;
    bool has_written_stats;
    struct lock stats_lock;
    struct exit_counts ended_threads;
    struct hidden_descriptors hidden;
};

struct host_thread {
    struct untrusted_thread *shared; /* the block through which the enclave makes its OCALLs */
    struct host_process *process;
    uint64_t tcs;
    uint64_t entry_code, entry_argument; /* of the next EENTER */

    /* The signal handler writes these. */
    volatile uint64_t applied_mask;
    volatile uint64_t interrupted; /* by OCALL_THREAD_INTERRUPT, since the last OCALL_SYSCALL */
    volatile bool owes_interrupt;  /* a signal came that the enclave could not be told of */

    bool uses_enclave;            /* it is inside, or has the driver change pages */
    bool refuses_interrupts;      /* on its way to a real exec */
    bool was_sent_interrupt;      /* ever */
    bool has_unsettled_interrupt; /* this and the next are host/shuffle_timer.c's */
    uint32_t shuffle_timer;       /* its id plus 1, or 0 */
    uint32_t interrupts_under_way;

    /* Set between ENTER_FAULT and ERESUME. An SSA frame is free, so the handler may enter. */
    volatile bool awaits_resume;
    uint64_t staging_peak;          /* the most that was staged since its pages were last freed */
    uint32_t missed_exitless_calls; /* calls that took an exit though a worker could run them */
    uint32_t calls_before_exitless; /* ordinary calls left until it tries the workers again */
    uint64_t rights_history; /* a digest of the calls by which it and its creators changed rights */
    struct exit_counts counts;
    uint32_t tid; /* a futex; the kernel clears it once the thread has left its stack */
    enum hidden_handle channel;
    int channel_child; /* the process that OCALL_FORK made */
    struct posted_note {
        uint64_t *state; /* of its place in a mailbox; NULL once its signal has been sent */
        uint64_t ticket;
    } posted_note;
    struct robust_list_head robust_list; /* names a family lock, while it has one */
    struct pipe_progress {
        uint32_t *lock;    /* of the queue, while the enclave moves a piece */
        size_t size, done; /* of that piece, and of the call's earlier ones */
        struct {           /* what it is a piece of, since its descriptor may be closed meanwhile */
            struct sealed_pipe *pipe;
            unsigned side;
            bool writes, peeks;
        } of;
        bool sends_pipe; /* from OCALL_PIPE_SEND to the call that follows */
    } pipe;
    void *stack_top;
    void *platform_area;
    struct host_process vfork_process; /* used if this thread is a vfork child */
};

struct host_thread *current_thread(void);
/* From here on current_thread asks the platform. Until then it gives the first thread. */
void threads_note_platform_started(void);

static inline struct host_process *current_process(void) {
    return current_thread()->process;
}

static inline void *staging_of(const struct host_thread *thread) {
    return (void *)thread->shared->staging;
}

/* Both make the calling thread the only one of the process, on the first slot. The second is for a
 * fork child. */
struct host_thread *thread_create_first(void);
void thread_become_only(struct host_thread *thread);

/* The record for a new thread on this TCS, once the last has left it. NULL without memory, or if
 * the last is a leader that waits for an exec. */
struct host_thread *thread_prepare(uint64_t tcs, const struct host_thread *creator);

void thread_wait_until_gone(struct host_thread *thread);

/* Waits until every thread of the process has ended, except this one and the leader. */
void threads_wait_until_others_gone(const struct host_thread *thread);

/* Gives each of the two the other's TCS. */
void threads_swap_slots(struct host_thread *one, struct host_thread *other);

/* For a thread that is ending, so that its counts outlive it. */
void thread_give_counts_to_process(struct host_thread *thread);

/* Adds up the process's threads, past and present. */
struct exit_counts threads_count_exits(const struct host_process *process);

/* NULL if that TCS has no thread. */
struct host_thread *thread_on(uint64_t tcs);

/* No slot from this one on has had a thread yet. */
size_t threads_slots_in_use(void);
