/* Failing, waiting and time. */
#pragma once
#include <stdint.h>
#include <sys/epoll.h>

#define FAILURE_STATUS 125
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)((char *)(pointer) - __builtin_offsetof(type, member)))

[[noreturn]] [[gnu::format(printf, 1, 2)]] void fail(const char *format, ...);

/* Ends the observer if a library's call has failed, which only a lack of memory explains. */
static inline void require(bool has_succeeded) {
    if (!has_succeeded)
        fail("it has run out of memory");
}

/* A descriptor in the event loop. Events are the host's word, so they only prompt an attempt. */
struct watch {
    int fd;
    uint32_t wanted;
    void (*ready)(struct watch *, uint32_t untrusted_events);
};

/* With no events, not even a hang-up is reported. */
void watch_for(struct watch *, uint32_t events);
void watch_close(struct watch *);

/* Calls `ready` for each event. A `ready` may close any watch, but must free none. */
void watch_wait(int milliseconds);

/* Only deadlines depend on it. */
int64_t untrusted_milliseconds(void);
