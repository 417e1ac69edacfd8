#include "audit/epoll.h"

#include <linux/eventpoll.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/readiness.h"
#include "audit/verdict.h"
#include "audit/waits.h"

CALL(epoll_create) {
    static uint64_t count;
    long fd = descriptor_add(run_for_real(call), EPOLL, false);
    if (fd >= 0) {
        description_of(fd)->number = ++count;
    }
    return fd;
}

static struct registration **link_to(int epoll, int fd) {
    struct registration **link = &description_of(fd)->registrations;
    while (*link && ((*link)->epoll != description_of(epoll)->number || (*link)->fd != fd)) {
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
        struct registration added = {*link, description_of(epoll)->number, fd, given.data};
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
