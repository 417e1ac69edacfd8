/* Timers and message queues, whose signals the program orders from the kernel. Each is due only as
 * often as it was ordered. Its value stays here, since handlers often follow that as a pointer. */
#include <linux/mqueue.h>
#include <linux/time.h>

#include "boundary/arena.h"
#include "boundary/ocall.h"
#include "boundary/report.h"
#include "files/descriptors.h"
#include "marshal/program_memory.h"
#include "signals/sources.h"
#include "threads/lifecycle.h"

#define WITHOUT_END (1ULL << 62)
#define AF_NETLINK 16
#define COOKIE_FLAGS 0x4100 /* MSG_NOSIGNAL and MSG_WAITALL, with which libc waits for one */

/* Takes the lock. A new order has no signal, unless it is an interval timer's. */
static struct expected_signal **open_order(int code, int id) {
    lock_acquire(&signal_sources()->lock);
    struct expected_signal **link = &signal_sources()->expected;
    while (*link && !(is_order(*link) && (*link)->key == signal_key(code, id)))
        link = &(*link)->next;
    *link = *link ?: arena_require(sizeof **link);
    (*link)->key = signal_key(code, id);
    (*link)->tid = code == SI_KERNEL ? LASTING_ORDER : ORDER_UNTIL_EXEC;
    if (code == SI_KERNEL)
        (*link)->info.si_signo = id;
    return link;
}

static void close_order(struct expected_signal **link) {
    if (!(*link)->info.si_signo)
        remove_expected_signal(link);
    lock_release(&signal_sources()->lock);
}

/* Takes the count and the siginfo of `new`. Returns what it replaces. */
static struct expected_signal replace_order(int code, int id, struct expected_signal new) {
    struct expected_signal **link = open_order(code, id), old = **link;
    (*link)->due = new.due;
    (*link)->info = new.info;
    close_order(link);
    return old;
}

/* Makes it due `added` times more, but at most `most` times, and once more if `may_be_pending` and
 * a signal of the old setting can still be on its way. Returns the count before. */
static uint64_t change_due(int code, int id, uint64_t added, uint64_t most, bool may_be_pending) {
    const struct thread *thread = current_thread();
    struct expected_signal **link = open_order(code, id), *order = *link;
    uint64_t before = order->due;
    most += may_be_pending && order->info.si_signo &&
            (thread->signals.mask & signal_bit(order->info.si_signo) ||
             host_signal_is_waiting(thread) || thread->signals.held ||
             thread->process->threads->count > 1);
    order->due = smaller(before + added, most);
    close_order(link);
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

/* Moves the event's signal and value to `info`, and clears what the kernel has no use for. */
static long read_event(sigevent_t *event, uint64_t address, siginfo_t *info, uint32_t new_value) {
    if (copy_from_program(event, address, sizeof *event))
        return -EFAULT;
    if (event->sigev_notify == SIGEV_NONE)
        event->sigev_signo = 0;
    if (event->sigev_notify != SIGEV_THREAD_ID)
        event->sigev_notify_thread_id = 0;
    info->si_signo = (unsigned)event->sigev_signo <= SIGNAL_COUNT ? event->sigev_signo : 0;
    info->si_value = event->sigev_value;
    event->sigev_value.sival_ptr = (void *)(uint64_t)new_value;
    return 0;
}

SYSCALL_HANDLER(timer_create) {
    struct expected_signal order = {.info = own_signal_info(SIGALRM, SI_TIMER)};
    sigevent_t event;
    int id;
    if (arguments[1] && read_event(&event, arguments[1], &order.info, 0))
        return -EFAULT;
    uint64_t sent[6] = {arguments[0], arguments[1] ? (uint64_t)&event : 0, (uint64_t)&id};
    long error = forward_syscall_with(__NR_timer_create, sent, FORWARD_RUNTIME_POINTERS);
    if (error)
        return error;
    if (copy_to_program(arguments[2], &id, sizeof id)) {
        host_call(__NR_timer_delete, id);
        return -EFAULT;
    }
    if (!arguments[1])
        order.info.si_int = id;
    replace_order(SI_TIMER, id, order);
    return 0;
}

SYSCALL_HANDLER(timer_delete) {
    long error = forward_syscall(__NR_timer_delete, arguments);
    if (!error)
        replace_order(SI_TIMER, (int)arguments[0], (struct expected_signal){});
    return error;
}

/* With SIGEV_THREAD, the kernel sends a cookie back on a netlink socket, and libc calls a function
 * that the cookie names. So the cookie waits here, in an order for a signal that is never
 * relayed, and the kernel gets a token. */
static long order_cookie(int fd, sigevent_t *event, uint64_t cookie) {
    struct expected_signal order = {.info.si_signo = SIGKILL};
    SCOPED_FILE(socket) = descriptor_identity(event->sigev_signo);
    if (!socket || copy_from_program(&order.info._sifields, cookie, NOTIFY_COOKIE_LEN))
        return socket ? -EFAULT : -EBADF;
    socket->brings_cookies = true;
    int token[NOTIFY_COOKIE_LEN / sizeof(int)] = {(int)new_signal_token()};
    replace_order(SI_ASYNCNL, *token, order);
    SCOPED_STAGING();
    event->sigev_value.sival_ptr = (void *)staging_push(token, sizeof token);
    long error = host_call(__NR_mq_notify, fd, (uint64_t)event);
    if (error)
        replace_order(SI_ASYNCNL, *token, (struct expected_signal){});
    return error;
}

SYSCALL_HANDLER(socket) {
    long fd = forward_syscall(number, arguments);
    if (fd < 0 || (int)arguments[0] != AF_NETLINK)
        return fd;
    SCOPED_FILE(socket) = descriptor_identity((int)fd);
    if (!socket)
        abort_enclave("there is no room to note that descriptor %d is a netlink socket", (int)fd);
    socket->is_netlink = true;
    return fd;
}

/* Gives a cookie back for its token, once. The last byte stays: it says what happened. Before the
 * first order, only the form of the call shows that libc waits for a cookie. */
SYSCALL_HANDLER(recvfrom) {
    long size = forward_syscall(number, arguments);
    SCOPED_FILE(socket) = size == NOTIFY_COOKIE_LEN ? descriptor_identity((int)arguments[0]) : NULL;
    if (socket && arguments[2] == NOTIFY_COOKIE_LEN && (int)arguments[3] == COOKIE_FLAGS)
        socket->brings_cookies |= socket->is_netlink;
    int token;
    if (!socket || !socket->brings_cookies || copy_from_program(&token, arguments[1], sizeof token))
        return size;
    siginfo_t kept = replace_order(SI_ASYNCNL, token, (struct expected_signal){}).info;
    if (!kept.si_signo)
        return OCALL_NOT_STARTED;
    return copy_to_program(arguments[1], &kept._sifields, NOTIFY_COOKIE_LEN - 1) ?: size;
}

SYSCALL_HANDLER(mq_notify) {
    struct expected_signal order = {.due = 1};
    sigevent_t event;
    int fd = (int)arguments[0];
    if (!arguments[1])
        return forward_syscall(__NR_mq_notify, arguments);
    if (read_event(&event, arguments[1], &order.info, fd))
        return -EFAULT;
    if (event.sigev_notify == SIGEV_THREAD)
        return order_cookie(fd, &event, (uint64_t)order.info.si_ptr);
    struct expected_signal before = replace_order(SI_MESGQ, fd, order);
    long error = forward_syscall_with(__NR_mq_notify, (uint64_t[6]){fd, (uint64_t)&event},
                                      FORWARD_RUNTIME_POINTERS);
    if (error)
        replace_order(SI_MESGQ, fd, before);
    return error;
}
