#include "audit/readiness.h"

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/connections.h"
#include "audit/verdict.h"
#include "audit/waits.h"

#define MILLISECOND (NANOSECONDS / 1000)
#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM | POLLWRBAND)
#define SELECT_SETS 3

/* A broken connection shows as ended, never as an error. */
unsigned possible_events(const struct description *description) {
    return description->kind == CONNECTION ? READABLE | WRITABLE | POLLHUP | POLLRDHUP
           : description->has_shut_input   ? READABLE | POLLHUP | POLLRDHUP
                                           : READABLE;
}

bool is_advised(const struct description *description) {
    return description->kind >= EPOLL;
}

void check_events(int fd, uint64_t events) {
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

uint64_t from_milliseconds(uint64_t argument) {
    return (int)argument < 0 ? NO_DEADLINE : (int)argument * MILLISECOND;
}

void take_mask(struct call *call, uint64_t address) {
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
