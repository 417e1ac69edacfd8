#include "audit/readiness.h"

#include <linux/eventpoll.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/connections.h"
#include "audit/verdict.h"
#include "audit/waits.h"

#define MILLISECOND (NANOSECONDS / 1000)
#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM | POLLWRBAND)
#define SELECT_SETS 3

/* The events that the advice may give. A broken connection shows as ended, never as an error. */
static unsigned possible_events(const struct description *description) {
    return description->kind == CONNECTION ? READABLE | WRITABLE | POLLHUP | POLLRDHUP
           : description->has_shut_input   ? READABLE | POLLHUP | POLLRDHUP
                                           : READABLE;
}

static bool is_advised(const struct description *description) {
    return description->kind >= EPOLL;
}

static void check_events(int fd, uint64_t events) {
    const struct description *description = description_of(fd);
    struct pollfd real = {fd, (short)events, 0};
    if (!is_advised(description)) {
        host_syscall(__NR_poll, &real, 1, 0);
    }
    if (!events || events & ~(uint64_t)(is_advised(description) ? possible_events(description)
                                                                : (uint16_t)real.revents)) {
        unfaithful("the advice calls descriptor %d ready, which it is not", fd);
    }
    if (description->kind == CONNECTION) {
        check_connection_events(description, events);
    }
}

static void replay_poll(struct pollfd *entries, size_t count) {
    for (uint64_t left = advised(ADVICE_READY, 0); left; left--) {
        uint64_t index = advised(ADVICE_READY, 0), events = advised(ADVICE_READY, 0);
        if (index >= count || !is_advised(description_of(entries[index].fd)) ||
            events & ~(uint64_t)((uint16_t)entries[index].events | POLLHUP)) {
            unfaithful("the advice answers what poll has not asked");
        }
        check_events(entries[index].fd, events);
        entries[index].revents = (short)events;
    }
}

static void record_poll(const struct pollfd *entries, size_t count, long advised_count) {
    advised(ADVICE_READY, advised_count);
    for (size_t i = 0; i < count; i++) {
        if (entries[i].revents && is_advised(description_of(entries[i].fd))) {
            advised(ADVICE_READY, (int64_t)i);
            advised(ADVICE_READY, entries[i].revents);
        }
    }
}

static long poll_now(struct pollfd *entries, size_t count) {
    long result = host_syscall(__NR_poll, entries, count, 0);
    if (result < 0 && result != -EINTR) {
        return result;
    }
    long advised_count = 0, ready = 0;
    for (struct pollfd *entry = entries; entry < entries + count; entry++) {
        const struct description *description = description_of(entry->fd);
        if (is_advised(description)) {
            entry->revents &= audit.is_replaying ? 0 : possible_events(description);
            advised_count += entry->revents != 0;
        } else if (description->kind == STANDARD_STREAM) {
            entry->revents = entry->events & (READABLE | WRITABLE);
        } else if (description->kind == CLOSED) {
            entry->revents = entry->fd < 0 ? 0 : POLLNVAL;
        }
    }
    if (audit.is_replaying) {
        replay_poll(entries, count);
    } else {
        record_poll(entries, count, advised_count);
    }
    for (size_t i = 0; i < count; i++) {
        ready += entries[i].revents != 0;
    }
    return ready;
}

static long poll_and_wait(struct call *call, struct pollfd *entries, size_t count,
                          struct wait *wait) {
    long result = KEEP_TRYING;
    wait->left = wait->timeout;
    wait->on_signal = -EINTR;
    while (result == KEEP_TRYING) {
        result = poll_now(entries, count) ?: wait_once(call, wait, entries, count);
    }
    return result;
}

static uint64_t from_milliseconds(uint64_t argument) {
    return (int)argument < 0 ? NO_DEADLINE : (int)argument * MILLISECOND;
}

static void take_mask(struct call *call, uint64_t address) {
    if (is_staged(address)) {
        call->signal_mask = *(const uint64_t *)address;
    }
}

CALL(poll) {
    const uint64_t *given = call->arguments;
    struct wait wait = {.timeout = from_milliseconds(given[2])};
    bool is_precise = call->number == __NR_ppoll;
    long error = is_precise ? read_timeout(given[2], &wait.timeout) : 0;
    take_mask(call, is_precise ? given[3] : 0);
    long result = error ?: poll_and_wait(call, (void *)given[0], (uint32_t)given[1], &wait);
    if (!error && is_precise && given[2] && wait.left != NO_DEADLINE) {
        *(struct __kernel_timespec *)given[2] = timespec_of(wait.left);
    }
    return result;
}

static const short asked_by_set[SELECT_SETS] = {POLLIN, POLLOUT, POLLPRI};
static const short shown_in_set[SELECT_SETS] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
                                                POLLPRI};

/* Empties the sets. Returns 0 or an errno. */
static long sets_to_entries(const uint64_t *given, struct byte_queue *entries) {
    for (int fd = 0; fd < (int)given[0]; fd++) {
        struct pollfd entry = {.fd = fd};
        for (int set = 0; set < SELECT_SETS; set++) {
            uint8_t *bits = (uint8_t *)given[1 + set];
            if (is_staged(given[1 + set]) && bits[fd / 8] & 1 << fd % 8) {
                entry.events = (short)(entry.events | asked_by_set[set]);
                bits[fd / 8] &= ~(1 << fd % 8);
            }
        }
        if (entry.events && description_of(fd)->kind == CLOSED) {
            return -EBADF;
        }
        if (entry.events) {
            *(struct pollfd *)bytes_extend(entries, sizeof entry) = entry;
        }
    }
    return (int)given[0] < 0 ? -EINVAL : 0;
}

static long entries_to_sets(const uint64_t *given, const struct pollfd *entries, size_t count) {
    long ready = 0;
    for (const struct pollfd *entry = entries; entry < entries + count; entry++) {
        for (int set = 0; set < SELECT_SETS; set++) {
            if (entry->events & asked_by_set[set] && entry->revents & shown_in_set[set]) {
                ((uint8_t *)given[1 + set])[entry->fd / 8] |= 1 << entry->fd % 8;
                ready++;
            }
        }
    }
    return ready;
}

CALL(select) {
    const uint64_t *given = call->arguments;
    long long unit = call->number == __NR_select ? 1000 : 1; /* of the time's second field */
    struct __kernel_timespec *time = is_staged(given[4]) ? (void *)given[4] : NULL;
    struct wait wait = {.timeout = NO_DEADLINE};
    if (time && (time->tv_sec | time->tv_nsec) < 0) {
        return -EINVAL;
    }
    if (time) {
        wait.timeout =
            nanoseconds_of(&(struct __kernel_timespec){time->tv_sec, time->tv_nsec * unit});
    }
    take_mask(call, unit == 1 && is_staged(given[5]) ? *(const uint64_t *)given[5] : 0);
    struct byte_queue list = {};
    long result = sets_to_entries(given, &list);
    struct pollfd *entries = (void *)bytes_of(&list);
    size_t count = list.size / sizeof *entries;
    result = result ?: poll_and_wait(call, entries, count, &wait);
    result = result > 0 ? entries_to_sets(given, entries, count) : result;
    heap_release(list.room);
    if (time && wait.left != NO_DEADLINE) {
        *time = timespec_of(wait.left);
        time->tv_nsec /= unit;
    }
    return result;
}

CALL(epoll_create) {
    return descriptor_add(run_for_real(call), EPOLL, false);
}

static struct registration **link_to(int epoll, int fd) {
    struct registration **link = &description_of(fd)->registrations;
    while (*link && ((*link)->epoll != epoll || (*link)->fd != fd)) {
        link = &(*link)->next;
    }
    return link;
}

/* The kernel gets the descriptor's number as the `data`, and the runtime's token stays here. */
CALL(epoll_control) {
    int epoll = (int)call->arguments[0], operation = (int)call->arguments[1];
    int fd = (int)call->arguments[2];
    enum descriptor_kind kind = description_of(fd)->kind;
    if (kind == CLOSED || kind == STANDARD_STREAM || description_of(epoll)->kind == CLOSED) {
        return kind == STANDARD_STREAM ? -EPERM : -EBADF;
    }
    struct epoll_event given = {};
    if (operation != EPOLL_CTL_DEL) {
        given = *(const struct epoll_event *)call->arguments[3];
    }
    long result = host_syscall(__NR_epoll_ctl, epoll, operation, fd,
                               (&(struct epoll_event){given.events, fd}));
    struct registration **link = link_to(epoll, fd), *old = *link;
    if (result == 0 && old) {
        *link = old->next;
        heap_release(old);
    }
    if (result == 0 && operation != EPOLL_CTL_DEL) {
        struct registration added = {*link, epoll, fd, given.data};
        *link = memcpy(heap_allocate(sizeof added), &added, sizeof added);
    }
    return result;
}

/* Keeps those that the advice may give. */
static long real_events(int epoll, struct epoll_event *events, int capacity) {
    long count = host_syscall(__NR_epoll_wait, epoll, events, capacity, 0), kept = 0;
    for (long i = 0; i < count; i++) {
        const struct description *description = description_of(events[i].data);
        events[i].events &= is_advised(description) ? possible_events(description) : UINT16_MAX;
        events[kept] = events[i];
        kept += events[i].events && *link_to(epoll, (int)events[i].data);
    }
    return kept;
}

static long epoll_now(int epoll, struct epoll_event *events, int capacity) {
    uint64_t count =
        advised(ADVICE_READY, audit.is_replaying ? 0 : real_events(epoll, events, capacity));
    if (count > (uint64_t)capacity) {
        unfaithful("the advice gives epoll more events than it has room for");
    }
    for (struct epoll_event *event = events; event < events + count; event++) {
        int fd = (int)advised(ADVICE_READY, (int64_t)event->data);
        uint64_t ready = advised(ADVICE_READY, event->events);
        const struct registration *registration = *link_to(epoll, fd);
        if (!registration) {
            unfaithful("the advice gives epoll a descriptor that it does not watch");
        }
        if (audit.is_replaying) {
            check_events(fd, ready);
        }
        *event = (struct epoll_event){ready, registration->token};
    }
    return (long)count;
}

/* Also epoll_pwait and epoll_pwait2. */
CALL(epoll_wait) {
    const uint64_t *given = call->arguments;
    int epoll = (int)given[0];
    struct wait wait = {.timeout = from_milliseconds(given[3]), .on_signal = -EINTR};
    long result = call->number == __NR_epoll_pwait2 ? read_timeout(given[3], &wait.timeout) : 0;
    take_mask(call, call->number == __NR_epoll_wait ? 0 : given[4]);
    for (result = result ?: is_staged(given[1]) ? KEEP_TRYING : -EFAULT; result == KEEP_TRYING;) {
        if (description_of(epoll)->kind != EPOLL) {
            return description_of(epoll)->kind == CLOSED ? -EBADF : -EINVAL;
        }
        result = epoll_now(epoll, (void *)given[1], (int)given[2])
                     ?: wait_once(call, &wait, &(struct pollfd){epoll, POLLIN, 0}, 1);
    }
    return result;
}
