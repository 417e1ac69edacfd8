#include "audit/signals.h"

#include "audit/ending.h"
#include "audit/threads.h"

#define PENDING_LIMIT 1024
#define HARMLESS                                                                                   \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) |       \
     SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))

static struct pending {
    int target;
    siginfo_t info;
} pending[PENDING_LIMIT]; /* the oldest first */
static size_t pending_count;
static enum host_action actions[SIGNAL_COUNT + 1];

static void remove_pending(size_t index) {
    memmove(&pending[index], &pending[index + 1], (--pending_count - index) * sizeof *pending);
}

bool make_pending(const siginfo_t *info, int target) {
    for (size_t i = 0; i < pending_count && info->si_signo < SIGRTMIN; i++) {
        if (pending[i].info.si_signo == info->si_signo && pending[i].target == target) {
            return true;
        }
    }
    if (pending_count == PENDING_LIMIT) {
        return false;
    }
    pending[pending_count++] = (struct pending){target, *info};
    for (struct server_thread *each = server_threads; each; each = each->next) {
        if (target == WHOLE_PROCESS || target == each->id) {
            rouse(each);
        }
    }
    return true;
}

static siginfo_t own_info(int signal, int code) {
    siginfo_t info = {};
    info.si_signo = signal;
    info.si_code = code;
    info.si_pid = SERVER_PID;
    return info;
}

long signal_broken_pipe(const struct host_thread *thread, long result) {
    if (result == -EPIPE) {
        siginfo_t info = own_info(SIGPIPE, SI_USER);
        make_pending(&info, server_thread_of(thread)->id);
    }
    return result;
}

void note_signal_action(int signal, enum host_action action) {
    if (signal >= 1 && signal <= SIGNAL_COUNT) {
        actions[signal] = action;
    }
}

void forget_signals_of(const struct host_thread *thread) {
    for (size_t i = pending_count; i-- > 0;) {
        if (pending[i].target == server_thread_of(thread)->id) {
            remove_pending(i);
        }
    }
}

/* Linux gives the process's signals to its first thread, unless that blocks them. */
static bool is_for(const struct pending *signal, const struct host_thread *thread) {
    if (signal->target != WHOLE_PROCESS) {
        return signal->target == server_thread_of(thread)->id;
    }
    const struct server_thread *first = server_thread_with_id(SERVER_PID);
    return !first || first->host == thread ||
           first->host->shared->signal_mask & SIGNAL_BIT(signal->info.si_signo);
}

int take_pending(const struct host_thread *thread, uint64_t set, siginfo_t *info) {
    for (size_t i = 0; i < pending_count; i++) {
        if (set & SIGNAL_BIT(pending[i].info.si_signo) && is_for(&pending[i], thread)) {
            *info = pending[i].info;
            remove_pending(i);
            return info->si_signo;
        }
    }
    return 0;
}

bool deliver_signal(struct host_thread *thread, uint64_t mask) {
    struct untrusted_thread *shared = thread->shared;
    uint64_t open = ~mask | ALWAYS_RELAYED_SIGNALS | SIGNAL_BIT(SIGKILL);
    while (pending_count && shared->signals_queued == shared->signals_taken) {
        void *place = shared->signal_queue[shared->signals_queued % SIGNAL_QUEUE_SIZE];
        int signal = take_pending(thread, open, place);
        if (!signal) {
            break;
        }
        if (actions[signal] == HOST_ACTION_RELAY || SIGNAL_BIT(signal) & ALWAYS_RELAYED_SIGNALS) {
            shared->signals_queued++;
        } else if (actions[signal] == HOST_ACTION_DEFAULT && !(SIGNAL_BIT(signal) & HARMLESS)) {
            end_by_signal(signal);
        }
    }
    return shared->signals_queued != shared->signals_taken;
}

/* Also tkill, tgkill, and the two that queue a siginfo. No other process is in sight. */
CALL(kill) {
    bool has_group = call->number == __NR_tgkill || call->number == __NR_rt_tgsigqueueinfo;
    bool has_info = call->number == __NR_rt_sigqueueinfo || call->number == __NR_rt_tgsigqueueinfo;
    bool is_for_thread = has_group || call->number == __NR_tkill;
    const uint64_t *rest = call->arguments + has_group;
    int id = (int)rest[0];
    unsigned signal = rest[1];
    bool is_own = !is_for_thread && (id == 0 || id == SERVER_PID || id == -SERVER_PID);
    if (signal > SIGNAL_COUNT) {
        return -EINVAL;
    }
    if (!is_own && !server_thread_with_id(id)) {
        return signal && !is_for_thread ? refuse(-ESRCH, "a signal to another process") : -ESRCH;
    }
    if (has_info && !is_staged(rest[2])) {
        return -EFAULT;
    }
    siginfo_t info =
        has_info ? *(const siginfo_t *)rest[2] : own_info(0, is_for_thread ? SI_TKILL : SI_USER);
    info.si_signo = (int)signal;
    return !signal || make_pending(&info, is_for_thread ? id : WHOLE_PROCESS) ? 0 : -EAGAIN;
}

CALL(pending_signals) {
    uint64_t set = 0;
    for (size_t i = 0; i < pending_count; i++) {
        set |= is_for(&pending[i], call->thread) ? SIGNAL_BIT(pending[i].info.si_signo) : 0;
    }
    if (!is_staged(call->arguments[0])) {
        return -EFAULT;
    }
    memcpy((void *)call->arguments[0], &set, MIN(call->arguments[1], sizeof set));
    return 0;
}
