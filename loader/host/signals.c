#include "host/signals.h"

#include <linux/time.h>

#include "host/finish.h"
#include "host/stats.h"
#include "host/syscall_window.h"

#define STATUS_OF_SIGNAL_BASE 128 /* as a shell reports a death by signal */
#define FIRST_PID 1
/* While a signal waits for the enclave, the kernel holds the others back. */
#define MASK_WHILE_QUEUED (~ALWAYS_RELAYED_SIGNALS)
#define HARMLESS_BY_DEFAULT                                                                        \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) |       \
     SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))

/* OCALL_THREAD_INTERRUPT is a signal that no thread blocks, queued with this value. */
#define INTERRUPT_SIGNAL SIGFPE
#define INTERRUPT_MARK 0x7367785f6c6f6f6bULL /* "sgx_look" */
#define INTERRUPT_PERIOD_NANOSECONDS 500000

static_assert(offsetof(struct untrusted_thread, signals_queued) == SHARED_SIGNALS_QUEUED);
static_assert(offsetof(struct untrusted_thread, signals_taken) == SHARED_SIGNALS_TAKEN);
static_assert(sizeof(siginfo_t) == SIGINFO_WORDS * sizeof(uint64_t));

void reapply_signal_mask(struct host_thread *thread) {
    static const uint64_t never;
    uint64_t mask = thread->shared->signal_mask & ~ALWAYS_RELAYED_SIGNALS;
    const uint64_t arguments[6] = {SIG_SETMASK, (uint64_t)&mask, 0, sizeof mask};
    /* Recorded first: a signal that the call lets in changes the mask again. */
    thread->applied_mask = mask;
    if (syscall_unless_signalled(__NR_rt_sigprocmask, arguments, thread->shared, &never) != 0) {
        thread->applied_mask = MASK_WHILE_QUEUED;
        set_signal_mask(MASK_WHILE_QUEUED);
        /* If it was an interrupt that stopped the call, no signal is queued, so try again. */
        apply_signal_mask(thread);
    }
}

/* The kernel spares the first process of a PID namespace every signal that has no handler. */
static bool enclave_takes_fatal_signals(const struct host_process *process) {
    return (process->relays_fatal_signals || process->is_vfork_child) && process->pid != FIRST_PID;
}

static bool catches_fatal_signals(const struct host_process *process) {
    return enclave_takes_fatal_signals(process) || stats_are_wanted();
}

long set_signal_action(struct host_process *process, int signal, enum host_action action,
                       uint64_t flags) {
    if (signal < 1 || signal > SIGNAL_COUNT || action > HOST_ACTION_RELAY) {
        return -EINVAL;
    }
    if (SIGNAL_BIT(signal) & ALWAYS_RELAYED_SIGNALS) {
        process->ignored_relayed_signals &= ~SIGNAL_BIT(signal);
        process->ignored_relayed_signals |= action == HOST_ACTION_IGNORE ? SIGNAL_BIT(signal) : 0;
        return 0;
    }
    static const enum platform_action actions[] = {
        [HOST_ACTION_DEFAULT] = PLATFORM_DEFAULT,
        [HOST_ACTION_IGNORE] = PLATFORM_IGNORE,
        [HOST_ACTION_RELAY] = PLATFORM_HANDLE,
    };
    if (action == HOST_ACTION_DEFAULT && !(SIGNAL_BIT(signal) & HARMLESS_BY_DEFAULT)) {
        process->fatal_signals |= SIGNAL_BIT(signal);
        action = catches_fatal_signals(process) ? HOST_ACTION_RELAY : action;
    } else {
        process->fatal_signals &= ~SIGNAL_BIT(signal);
    }
    /* SA_RESTART only makes the kernel show which calls it would restart. The enclave decides. */
    flags = (flags & (SA_NOCLDSTOP | SA_NOCLDWAIT)) | SA_RESTART;
    return platform_set_signal_action(signal, actions[action], flags);
}

static void set_fatal_actions(struct host_process *process) {
    for (uint64_t signals = process->fatal_signals; signals; signals &= signals - 1) {
        set_signal_action(process, __builtin_ctzll(signals) + 1, HOST_ACTION_DEFAULT, 0);
    }
}

void catch_fatal_signals(struct host_process *process, uint64_t ignored) {
    process->fatal_signals =
        ~(ignored | ALWAYS_RELAYED_SIGNALS | HARMLESS_BY_DEFAULT | SIGNAL_BIT(SIGKILL));
    if (catches_fatal_signals(process)) {
        set_fatal_actions(process);
    }
}

void relay_fatal_signals(struct host_process *process) {
    process->relays_fatal_signals = true;
    set_fatal_actions(process);
}

void catch_fatal_signals_in_vfork_child(struct host_process *process) {
    set_fatal_actions(process);
}

void fatal_signals_after_fork(struct host_process *process, int parent) {
    if (process->pid == FIRST_PID || parent == FIRST_PID) {
        set_fatal_actions(process);
    }
}

void die_if_signalled(struct host_process *process) {
    if (process->ending_signal) {
        process_finish(process);
        die_of_signal(process->ending_signal);
    }
}

void fatal_signal_was_sent(struct host_thread *thread, int target, int signal) {
    const struct host_process *process = thread->process;
    bool is_fatal =
        signal > 0 && SIGNAL_BIT(signal) & process->fatal_signals & ~thread->shared->signal_mask;
    if (is_fatal && enclave_takes_fatal_signals(process) && process->thread_count > 1 &&
        (target == process->pid || target == 0 || target == -host_syscall(__NR_getpgid, 0))) {
        host_syscall(__NR_tkill, thread->tid, signal);
    }
}

long interrupt_thread(struct host_thread *thread) {
    siginfo_t info = {};
    info.si_signo = INTERRUPT_SIGNAL;
    info.si_code = SI_QUEUE;
    info.si_ptr = (void *)INTERRUPT_MARK;
    if (!thread) {
        return -ESRCH;
    }
    long result = 0;
    __atomic_add_fetch(&thread->interrupts_under_way, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&thread->refuses_interrupts, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&thread->was_sent_interrupt, true, __ATOMIC_SEQ_CST);
        result = host_syscall(__NR_rt_tgsigqueueinfo, thread->process->pid, thread->tid,
                              INTERRUPT_SIGNAL, &info);
    }
    __atomic_sub_fetch(&thread->interrupts_under_way, 1, __ATOMIC_SEQ_CST);
    return result;
}

void refuse_interrupts(struct host_thread *thread, bool refuses) {
    __atomic_store_n(&thread->refuses_interrupts, refuses, __ATOMIC_SEQ_CST);
    while (refuses && __atomic_load_n(&thread->interrupts_under_way, __ATOMIC_SEQ_CST)) {
        host_syscall(__NR_sched_yield);
    }
}

long create_interrupt_timer(const struct host_thread *thread, int clock, uint64_t mark) {
    sigevent_t event = {
        .sigev_value.sival_ptr = (void *)mark,
        .sigev_signo = INTERRUPT_SIGNAL,
        .sigev_notify = SIGEV_THREAD_ID,
        .sigev_notify_thread_id = (int)thread->tid,
    };
    int timer = 0;
    return host_syscall(__NR_timer_create, clock, &event, &timer) ?: timer;
}

long start_interrupt_timer(const struct host_thread *thread) {
    long timer = create_interrupt_timer(thread, CLOCK_MONOTONIC, INTERRUPT_MARK);
    if (timer < 0) {
        return timer;
    }
    const struct __kernel_timespec period = {.tv_nsec = INTERRUPT_PERIOD_NANOSECONDS};
    host_syscall(__NR_timer_settime, timer, 0, &((struct __kernel_itimerspec){period, period}));
    return timer;
}

/* Past RLIMIT_SIGPENDING the kernel drops the mark, and delivers the signal as from nobody. */
bool is_interrupt(const struct host_thread *thread, int signal, const siginfo_t *info) {
    bool is_marked = (info->si_code == SI_QUEUE || info->si_code == SI_TIMER) &&
                     (info->si_ptr == (void *)INTERRUPT_MARK || info->si_ptr == (void *)TICK_MARK);
    bool has_lost_mark = info->si_code == SI_USER && !info->si_pid && !info->si_uid &&
                         __atomic_load_n(&thread->was_sent_interrupt, __ATOMIC_SEQ_CST);
    return signal == INTERRUPT_SIGNAL && (is_marked || has_lost_mark);
}

static void queue_signal(struct host_thread *thread, const siginfo_t *info,
                         struct ucontext *context) {
    struct untrusted_thread *shared = thread->shared;
    /* A full queue drops the signal. Only signals that cannot be blocked can fill it, and the
     * kernel would merge repeats of those too. */
    if (shared->signals_queued - shared->signals_taken < SIGNAL_QUEUE_SIZE) {
        memcpy(shared->signal_queue[shared->signals_queued % SIGNAL_QUEUE_SIZE], info,
               sizeof *info);
        __atomic_store_n(&shared->signals_queued, shared->signals_queued + 1, __ATOMIC_RELEASE);
    }
    context->uc_sigmask = MASK_WHILE_QUEUED;
    thread->applied_mask = MASK_WHILE_QUEUED;
}

/* Makes syscall_unless_signalled return, if the signal found the thread in it. */
static void leave_syscall_window(struct sigcontext *registers) {
    if (registers->rip >= (uint64_t)syscall_window_start &&
        registers->rip <= (uint64_t)syscall_window_instruction) {
        bool was_begun = registers->rcx == (uint64_t)syscall_window_end;
        registers->rax = was_begun ? OCALL_RESTARTABLE : OCALL_NOT_STARTED;
        registers->rip = (uint64_t)syscall_window_end;
    }
}

/* Tells the enclave to look at its signals. That fails if the thread was in the enclave's fault
 * handler, which uses the last SSA frame. */
static bool interrupt_enclave(struct host_thread *thread) {
    struct sgx_enclave_run run = {.tcs = thread->tcs};
    platform_enter(ENTER_INTERRUPT, (uint64_t)thread->shared, 0, ENCLU_EENTER, &run);
    bool entered = run.function == ENCLU_EEXIT;
    thread->counts.exits += entered ? 2 : 1; /* the signal's own exit counts too */
    return entered;
}

void relay_signal(int signal, siginfo_t *info, struct ucontext *context) {
    struct host_thread *thread = current_thread();
    if (signal != 0 && (SIGNAL_BIT(signal) & thread->process->fatal_signals)) {
        __atomic_compare_exchange_n(&thread->process->ending_signal, &(int){0}, signal, false,
                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        if (!enclave_takes_fatal_signals(thread->process)) {
            die_if_signalled(thread->process);
        }
        info->si_signo = -signal;
    }
    bool is_tick = signal == INTERRUPT_SIGNAL && info->si_code == SI_TIMER &&
                   info->si_ptr == (void *)TICK_MARK;
    if (signal != 0 && !is_tick) {
        if (is_interrupt(thread, signal, info)) {
            thread->interrupted = true;
        } else {
            queue_signal(thread, info, context);
        }
        leave_syscall_window(&context->uc_mcontext);
    }
    /* Linux would have resumed a wait after a stop, but for the tick's handler. */
    thread->interrupted |= is_tick && context->uc_mcontext.rip == (uint64_t)syscall_window_end &&
                           (long)context->uc_mcontext.rax == -EINTR;
    bool has_frame = platform_interrupted_enclave(context) || thread->awaits_resume;
    bool was_told = has_frame && interrupt_enclave(thread);
    if (!was_told && signal != 0 && !is_tick) {
        thread->owes_interrupt = true;
    }
}

void return_untaken_signals(struct host_thread *thread) {
    struct untrusted_thread *shared = thread->shared;
    for (; shared->signals_taken < shared->signals_queued; shared->signals_taken++) {
        siginfo_t *info = (void *)shared->signal_queue[shared->signals_taken % SIGNAL_QUEUE_SIZE];
        if (info->si_signo < 0) {
            host_syscall(__NR_kill, thread->process->pid, -info->si_signo);
        } else if (info->si_code != SI_TKILL) {
            /* The kernel accepts any siginfo only from a thread that names its own id. The signal
             * still goes to the whole process. */
            host_syscall(__NR_rt_sigqueueinfo, thread->tid, info->si_signo, info);
        }
    }
}

void die_of_signal(int signal) {
    block_all_signals();
    platform_set_signal_action(signal, PLATFORM_DEFAULT, 0);
    host_syscall(__NR_tkill, host_syscall(__NR_gettid), signal);
    set_signal_mask(~SIGNAL_BIT(signal));
    /* Only the first process of a PID namespace gets here: its own signals cannot end it. */
    for (;;) {
        host_syscall(__NR_exit_group, STATUS_OF_SIGNAL_BASE + signal);
    }
}
