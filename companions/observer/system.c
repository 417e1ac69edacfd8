#include "observer/system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EVENTS_AT_ONCE 256

void fail(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "failed %s\n", message);
    _exit(FAILURE_STATUS);
}

static int poller(void) {
    static int fd = -1;
    if (fd < 0 && (fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        fail("it cannot wait for events (%s)", strerror(errno));
    return fd;
}

void watch_for(struct watch *watch, uint32_t events) {
    if (watch->fd < 0 || events == watch->wanted)
        return;
    int operation = !events ? EPOLL_CTL_DEL : watch->wanted ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(poller(), operation, watch->fd, &event))
        fail("it cannot wait for a descriptor (%s)", strerror(errno));
    watch->wanted = events;
}

void watch_close(struct watch *watch) {
    /* A child may hold the file for a moment, and with it the registration. */
    watch_for(watch, 0);
    if (watch->fd >= 0)
        close(watch->fd);
    watch->fd = -1;
}

void watch_wait(int milliseconds) {
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(poller(), events, EVENTS_AT_ONCE, milliseconds);
    if (count < 0 && errno != EINTR)
        fail("it cannot wait for events (%s)", strerror(errno));
    for (int index = 0; index < count; index++) {
        /* The runtime hands back only data that was registered, and not yet removed. */
        struct watch *watch = events[index].data.ptr;
        if (watch->wanted)
            watch->ready(watch, events[index].events);
    }
}

int64_t untrusted_milliseconds(void) {
    struct timespec now = {};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)((uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}
