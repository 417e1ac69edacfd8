#include "audit/waits.h"

#include <linux/futex.h>
#include <linux/time.h>

#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/signals.h"
#include "audit/threads.h"

#define LONGEST_TURN (NANOSECONDS / 500)

static long reason_to_stop(struct call *call, const struct wait *wait) {
    struct server_thread *self = server_thread_of(call->thread);
    if (call->is_internal) {
        return KEEP_TRYING;
    }
    if (deliver_signal(call->thread, call->signal_mask)) {
        return wait->on_signal;
    }
    bool is_interrupted = self->is_interrupted;
    self->is_interrupted = false;
    return is_interrupted ? OCALL_NOT_STARTED : KEEP_TRYING;
}

long wait_once(struct call *call, struct wait *wait, struct pollfd *entries, size_t count) {
    wait->left = wait->deadline ? NO_DEADLINE : wait->timeout;
    if (wait->deadline ? wait->deadline != NO_DEADLINE : wait->left && wait->left != NO_DEADLINE) {
        uint64_t now = advised_now();
        wait->deadline = wait->deadline ?: now + wait->timeout;
        wait->left = wait->deadline - MIN(now, wait->deadline);
    }
    long result = reason_to_stop(call, wait);
    if (result != KEEP_TRYING || !wait->left) {
        return result != KEEP_TRYING ? result : wait->on_timeout;
    }
    struct server_thread *self = server_thread_of(call->thread);
    struct __kernel_timespec left = timespec_of(wait->left);
    self->is_waiting = true;
    baton_give_up();
    if (!audit.is_replaying) {
        host_syscall(__NR_ppoll, entries, count, wait->left == NO_DEADLINE ? NULL : &left,
                     &(uint64_t){0}, sizeof(uint64_t));
    }
    baton_take(call->thread);
    self->is_waiting = false;
    return KEEP_TRYING;
}

long wait_for_descriptor(struct call *call, struct wait *wait, int fd, short events,
                         uint64_t timeout) {
    wait->timeout = timeout ?: NO_DEADLINE;
    wait->on_timeout = -EAGAIN;
    wait->on_signal = timeout ? -EINTR : OCALL_RESTARTABLE;
    return wait_once(call, wait, &(struct pollfd){fd, events, 0}, 1);
}

uint64_t pause_for_others(struct host_thread *thread) {
    static uint64_t now, last_look;
    bool is_due = !audit.is_replaying && now - last_look >= LONGEST_TURN;
    last_look = is_due ? now : last_look;
    baton_pass_if(thread, is_due && (look_for_arrivals() || baton_is_wanted()));
    return now = advised_now();
}

long read_timeout(uint64_t address, uint64_t *nanoseconds) {
    const struct __kernel_timespec *time = (const void *)address;
    if (address && !is_staged(address)) {
        return -EFAULT;
    }
    *nanoseconds = time ? nanoseconds_of(time) : NO_DEADLINE;
    return time && (time->tv_sec < 0 || (uint64_t)time->tv_nsec >= NANOSECONDS) ? -EINVAL : 0;
}

/* The waker changes the word first, so the advice cannot invent a wake-up. */
static long wait_on_word(struct call *call, const uint32_t *word, uint32_t value,
                         struct wait wait) {
    struct server_thread *self = server_thread_of(call->thread);
    long result = KEEP_TRYING;
    self->sleeping_word = word;
    while (result == KEEP_TRYING) {
        result = *word == value ? wait_once(call, &wait, NULL, 0) : 0;
    }
    self->sleeping_word = NULL;
    return result;
}

void sleep_on_word(struct call *call, const uint32_t *word, uint32_t value) {
    wait_on_word(call, word, value, (struct wait){.timeout = NO_DEADLINE});
}

void wake_word(const void *word) {
    for (struct server_thread *each = server_threads; each; each = each->next) {
        if (each->sleeping_word == word) {
            rouse(each);
        }
    }
}

/* The runtime keeps the program's futexes. These two are how its threads sleep and wake. */
CALL(futex) {
    const uint32_t *word = (const void *)call->arguments[0];
    int operation = (int)call->arguments[1];
    if (operation == FUTEX_WAKE_PRIVATE) {
        wake_word(word);
        return 0;
    }
    if ((operation & ~FUTEX_CLOCK_REALTIME) != FUTEX_WAIT_BITSET_PRIVATE) {
        return refuse(-ENOSYS, "a futex in memory that is shared with another process");
    }
    uint64_t time = 0;
    read_timeout(call->arguments[3], &time);
    int clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    return wait_on_word(
        call, word, call->arguments[2],
        (struct wait){.deadline = monotonic_time_of(clock, time),
                      .on_timeout = -ETIMEDOUT,
                      .on_signal = call->arguments[3] ? -EINTR : OCALL_RESTARTABLE});
}

static long wait_out(struct call *call, struct wait *wait) {
    long result = KEEP_TRYING;
    while (result == KEEP_TRYING) {
        result = wait_once(call, wait, NULL, 0);
    }
    return result;
}

/* nanosleep and clock_nanosleep. */
CALL(sleep) {
    bool has_clock = call->number == __NR_clock_nanosleep;
    const uint64_t *times = call->arguments + (has_clock ? 2 : 0);
    bool is_absolute = has_clock && call->arguments[1] & TIMER_ABSTIME;
    int clock = has_clock ? (int)call->arguments[0] : CLOCK_MONOTONIC;
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME && clock != CLOCK_BOOTTIME) {
        return refuse(-EINVAL, "a sleep on a clock other than the real, monotonic and boot times");
    }
    struct wait wait = {.on_signal = -EINTR};
    long result = times[0] ? read_timeout(times[0], &wait.timeout) : -EFAULT;
    wait.deadline = is_absolute ? monotonic_time_of(clock, wait.timeout) : 0;
    result = result ?: wait_out(call, &wait);
    if (result == -EINTR && !is_absolute && is_staged(times[1])) {
        *(struct __kernel_timespec *)times[1] = timespec_of(wait.left);
    }
    return result;
}

CALL(yield) {
    baton_give_up();
    baton_take(call->thread);
    return 0;
}

/* pause and rt_sigsuspend. */
CALL(suspend) {
    if (call->number == __NR_rt_sigsuspend && is_staged(call->arguments[0])) {
        call->signal_mask = *(const uint64_t *)call->arguments[0];
    }
    return wait_out(call, &(struct wait){.timeout = NO_DEADLINE, .on_signal = -EINTR});
}

CALL(await_signal) {
    const uint64_t *given = call->arguments;
    struct wait wait = {.on_timeout = -EAGAIN, .on_signal = -EINTR};
    long result = is_staged(given[0]) ? read_timeout(given[2], &wait.timeout) : -EFAULT;
    siginfo_t unwanted;
    for (result = result ?: KEEP_TRYING; result == KEEP_TRYING;) {
        result = take_pending(call->thread, *(const uint64_t *)given[0],
                              is_staged(given[1]) ? (siginfo_t *)given[1] : &unwanted)
                     ?: wait_once(call, &wait, NULL, 0);
    }
    return result;
}
