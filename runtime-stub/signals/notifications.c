/* Timers and message queues, whose signals the program orders from the kernel. Each is due only as
 * often as it was ordered. Its value stays here, since handlers often follow that as a pointer. */
#include <linux/time.h>

#include "boundary/arena.h"
#include "boundary/locking.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "signals/sources.h"
#include "threads/lifecycle.h"

#define WITHOUT_END (1ULL << 62)

/* `code` and `id` name it: SI_TIMER and the timer, SI_MESGQ and the queue's descriptor, or
 * SI_KERNEL and an interval timer's signal. */
struct notification {
    struct notification *next;
    int code, id, signal;
    sigval_t value;
    uint64_t due; /* how many times */
};

/* With the lock held. Points to NULL if there is none. */
static struct notification **link_to(int code, int id) {
    struct notification **link = &signal_sources()->notifications;
    while (*link && ((*link)->code != code || (*link)->id != id))
        link = &(*link)->next;
    return link;
}

/* With the lock held. A new one has no signal. */
static struct notification *find_or_add(int code, int id) {
    struct notification **link = link_to(code, id);
    if (!*link)
        *(*link = arena_require(sizeof **link)) = (struct notification){.code = code, .id = id};
    return *link;
}

/* Returns what it replaces. */
static struct notification store(struct notification new) {
    lock_acquire(&signal_sources()->lock);
    struct notification *record = find_or_add(new.code, new.id), old = *record;
    new.next = old.next;
    *record = new;
    if (!new.signal) {
        *link_to(new.code, new.id) = old.next;
        arena_free(record);
    }
    lock_release(&signal_sources()->lock);
    return old;
}

bool claim_notification(siginfo_t *info, bool *is_known) {
    int code = info->si_code;
    int id = code == SI_TIMER ? info->si_tid : code == SI_MESGQ ? info->si_int : info->si_signo;
    lock_acquire(&signal_sources()->lock);
    struct notification *record = *link_to(code, id);
    *is_known = record && record->signal == info->si_signo;
    bool is_due = *is_known && record->due;
    if (*is_known) {
        info->si_value = record->value;
        record->due -= is_due;
    }
    lock_release(&signal_sources()->lock);
    return is_due;
}

bool is_notification_due(int signal) {
    lock_acquire(&signal_sources()->lock);
    const struct notification *each = signal_sources()->notifications;
    while (each && (each->signal != signal || !each->due))
        each = each->next;
    lock_release(&signal_sources()->lock);
    return each;
}

void forget_notifications(struct signal_sources *sources, bool keep_interval_timers) {
    for (struct notification **link = &sources->notifications, *each; (each = *link);)
        if (keep_interval_timers && each->code == SI_KERNEL) {
            link = &each->next;
        } else {
            *link = each->next;
            arena_free(each);
        }
}

/* Makes it due `added` times more, but at most `most` times, and once more if `may_be_pending` and
 * a signal of the old setting can still be on its way. Returns the count before. */
static uint64_t change_due(int code, int id, uint64_t added, uint64_t most, bool may_be_pending) {
    const struct thread *thread = current_thread();
    lock_acquire(&signal_sources()->lock);
    struct notification *record = code == SI_KERNEL ? find_or_add(code, id) : *link_to(code, id);
    uint64_t before = record ? record->due : 0;
    if (record && code == SI_KERNEL)
        record->signal = id;
    if (record) {
        most += may_be_pending && (thread->signals.mask & signal_bit(record->signal) ||
                                   host_signal_is_waiting(thread) || thread->signals.held ||
                                   thread->process->threads->count > 1);
        record->due = smaller(before + added, most);
    }
    lock_release(&signal_sources()->lock);
    return before;
}

/* The count grows before the call, since another thread may get the signal before it returns. */
static long set_timer(uint64_t number, const uint64_t arguments[6], int code, int id,
                      uint64_t due) {
    uint64_t before = change_due(code, id, due, WITHOUT_END, false);
    long result = forward_syscall(number, arguments);
    change_due(code, id, 0, is_error(result) ? before : due, !is_error(result));
    return result;
}

/* An itimerval and an itimerspec have the same layout. */
static uint64_t times_due(uint64_t setting_address) {
    struct __kernel_itimerspec setting;
    if (copy_from_program(&setting, setting_address, sizeof setting) ||
        !(setting.it_value.tv_sec | setting.it_value.tv_nsec))
        return 0;
    return setting.it_interval.tv_sec | setting.it_interval.tv_nsec ? WITHOUT_END : 1;
}

SYSCALL_HANDLER(alarm) {
    return set_timer(__NR_alarm, arguments, SI_KERNEL, SIGALRM, (uint32_t)arguments[0] != 0);
}

SYSCALL_HANDLER(setitimer) {
    static const int signals[] = {
        [ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
    uint32_t which = arguments[0];
    if (which >= COUNT_OF(signals))
        return forward_syscall(__NR_setitimer, arguments);
    return set_timer(__NR_setitimer, arguments, SI_KERNEL, signals[which], times_due(arguments[1]));
}

SYSCALL_HANDLER(timer_settime) {
    return set_timer(__NR_timer_settime, arguments, SI_TIMER, (int)arguments[0],
                     times_due(arguments[2]));
}

/* Moves the event's signal and value to the record, and clears what the kernel has no use for. */
static long read_event(sigevent_t *event, uint64_t address, struct notification *record) {
    if (copy_from_program(event, address, sizeof *event))
        return -EFAULT;
    if (event->sigev_notify == SIGEV_NONE)
        event->sigev_signo = 0;
    if (event->sigev_notify != SIGEV_THREAD_ID)
        event->sigev_notify_thread_id = 0;
    record->signal = (unsigned)event->sigev_signo <= SIGNAL_COUNT ? event->sigev_signo : 0;
    record->value = event->sigev_value;
    event->sigev_value.sival_ptr = (void *)(uint64_t)(uint32_t)record->id;
    return 0;
}

SYSCALL_HANDLER(timer_create) {
    struct notification record = {.code = SI_TIMER, .signal = SIGALRM};
    sigevent_t event;
    if (arguments[1] && read_event(&event, arguments[1], &record))
        return -EFAULT;
    uint64_t sent[6] = {arguments[0], arguments[1] ? (uint64_t)&event : 0, (uint64_t)&record.id};
    long error = forward_syscall_with(__NR_timer_create, sent, FORWARD_RUNTIME_POINTERS);
    if (error)
        return error;
    if (copy_to_program(arguments[2], &record.id, sizeof record.id)) {
        host_call(__NR_timer_delete, record.id);
        return -EFAULT;
    }
    if (!arguments[1])
        record.value.sival_int = record.id;
    store(record);
    return 0;
}

SYSCALL_HANDLER(timer_delete) {
    long error = forward_syscall(__NR_timer_delete, arguments);
    if (!error)
        store((struct notification){.code = SI_TIMER, .id = (int)arguments[0]});
    return error;
}

SYSCALL_HANDLER(mq_notify) {
    struct notification record = {.code = SI_MESGQ, .id = (int)arguments[0], .due = 1};
    sigevent_t event;
    if (!arguments[1])
        return forward_syscall(__NR_mq_notify, arguments);
    if (read_event(&event, arguments[1], &record))
        return -EFAULT;
    if (event.sigev_notify == SIGEV_THREAD)
        return -ENOSYS;
    struct notification before = store(record);
    long error = forward_syscall_with(__NR_mq_notify, (uint64_t[6]){arguments[0], (uint64_t)&event},
                                      FORWARD_RUNTIME_POINTERS);
    if (error)
        store(before);
    return error;
}
