#include "audit/socket_options.h"

#include "audit/clocks.h"
#include "audit/sockets.h"
#include "base/sockets.h"

#define IPPROTO_TCP 6

static uint64_t *timeout_named(struct description *socket, const uint64_t *arguments) {
    int name = (int)arguments[1] == SOL_SOCKET ? (int)arguments[2] : 0;
    return name == SO_RCVTIMEO_OLD || name == SO_RCVTIMEO_NEW   ? &socket->read_timeout
           : name == SO_SNDTIMEO_OLD || name == SO_SNDTIMEO_NEW ? &socket->write_timeout
                                                                : NULL;
}

CALL(set_option) {
    struct description *socket = description_of(call->arguments[0]);
    if (!is_socket(socket)) {
        return run_on_other(call);
    }
    uint64_t *timeout = timeout_named(socket, call->arguments);
    const struct __kernel_old_timeval *time = (const void *)call->arguments[3];
    if (timeout && (!is_staged(call->arguments[3]) || call->arguments[4] < sizeof *time)) {
        return -EINVAL;
    }
    if (timeout) {
        *timeout = nanoseconds_of(&(struct __kernel_timespec){time->tv_sec, time->tv_usec * 1000});
    }
    return 0;
}

static int socket_option(const struct description *socket, int name) {
    switch (name) {
    case SO_TYPE:
        return socket->type;
    case SO_DOMAIN:
        return socket->family;
    case SO_PROTOCOL:
        return socket->family == AF_UNIX ? 0 : IPPROTO_TCP;
    case SO_ACCEPTCONN:
        return socket->kind == LISTENER || socket->kind == DEAF_LISTENER;
    case SO_SNDBUF:
    case SO_RCVBUF:
        return SOCKET_BUFFER_SIZE;
    default:
        return 0;
    }
}

CALL(get_option) {
    const uint64_t *given = call->arguments;
    struct description *socket = description_of(given[0]);
    bool is_general = (int)given[1] == SOL_SOCKET;
    if (!is_staged(given[3]) || !is_staged(given[4]) || (is_general && given[2] == SO_PEERCRED)) {
        return -ENOPROTOOPT;
    }
    if (!is_socket(socket)) {
        return run_on_other(call);
    }
    const uint64_t *timeout = timeout_named(socket, given);
    struct __kernel_timespec time = timespec_of(timeout ? *timeout : 0);
    int64_t value[2] = {timeout      ? time.tv_sec
                        : is_general ? socket_option(socket, (int)given[2])
                                     : 0,
                        time.tv_nsec / 1000};
    uint32_t *size = (uint32_t *)given[4];
    memset((void *)given[3], 0, *size);
    memcpy((void *)given[3], value, MIN(*size, sizeof value));
    return 0;
}
