#include "audit/sockets.h"

#include <linux/fcntl.h>
#include <linux/limits.h>

#include "abi/procedures.h"
#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/verdict.h"
#include "audit/waits.h"
#include "base/sockets.h"

#define SHUT_RD 0
#define SHUT_WR 1
#define SHUT_RDWR 2
#define BACKLOG 4096
#define FIRST_CLIENT_PORT 1024
#define CLIENT_PORTS 64000
#define LOOPBACK_FIRST_BYTE 127

struct unix_address {
    uint16_t family;
    char path[108];
};

struct internet_address {
    uint16_t family, port;
    uint8_t version_4[4], version_6[16];
    uint32_t scope;
};
#define VERSION_4_SIZE 16

long run_on_other(const struct call *call) {
    enum descriptor_kind kind = description_of(call->arguments[0])->kind;
    return kind == INNER ? run_for_real(call) : kind == CLOSED ? -EBADF : -ENOTSOCK;
}

CALL(socket) {
    int family = (int)call->arguments[0], type = (int)call->arguments[1];
    if (family != AF_UNIX && family != AF_INET && family != AF_INET6) {
        return -EAFNOSUPPORT;
    }
    long fd = host_syscall(__NR_socket, AF_UNIX, SOCK_STREAM | (type & ~SOCK_TYPE_MASK));
    fd = descriptor_add(fd, UNUSED_SOCKET, type & O_NONBLOCK);
    if (fd >= 0) {
        description_of(fd)->family = family;
        description_of(fd)->type = type & SOCK_TYPE_MASK;
    }
    return fd;
}

CALL(bind) {
    struct description *socket = description_of(call->arguments[0]);
    if (!is_socket(socket)) {
        return socket->kind == CLOSED ? -EBADF : -ENOTSOCK;
    }
    if (socket->type != SOCK_STREAM) {
        return refuse(-EACCES, "a socket for datagrams; the observer carries only streams");
    }
    if (socket->address_size || call->arguments[2] > ADDRESS_CAPACITY ||
        !is_staged(call->arguments[1])) {
        return -EINVAL;
    }
    socket->address_size = call->arguments[2];
    memcpy(socket->address, (const void *)call->arguments[1], socket->address_size);
    return 0;
}

static struct unix_address in_folder(const char *name) {
    struct unix_address address = {.family = AF_UNIX};
    format(address.path, sizeof address.path, "%s/%s", audit.folder, name);
    return address;
}

/* The socket gets its name only once it takes connections. */
static void listen_for_observer(int fd) {
    struct unix_address early = in_folder("early"), final = in_folder("server");
    long error = host_syscall(__NR_bind, fd, &early, sizeof early)
                     ?: host_syscall(__NR_listen, fd, BACKLOG)
                     ?: host_syscall(__NR_rename, early.path, final.path);
    if (error) {
        fail("%s: cannot listen there: %s", final.path, error_text(error));
    }
}

/* A server may listen on its one port for both versions of IP. The first socket gets all clients,
 * and an event counter that stays at 0 stands for each later one. */
CALL(listen) {
    static const struct description *first;
    int fd = (int)call->arguments[0];
    struct description *socket = description_of(fd);
    if (!is_socket(socket)) {
        return run_on_other(call);
    }
    if (socket->kind != UNUSED_SOCKET) {
        return socket->kind == CONNECTION ? -EINVAL : 0;
    }
    socket->kind = first ? DEAF_LISTENER : LISTENER;
    if (first) {
        long silent = host_syscall(__NR_eventfd2, 0, socket->is_nonblocking ? O_NONBLOCK : 0);
        host_syscall(__NR_dup3, silent, fd, host_syscall(__NR_fcntl, fd, F_GETFD) ? O_CLOEXEC : 0);
        host_syscall(__NR_close, silent);
    } else if (!audit.is_replaying) {
        listen_for_observer(fd);
    }
    first = socket;
    return 0;
}

/* The observer's first 8 bytes. A replay counts on the size of the buffer, which Linux doubles. */
static long receive_number(int fd) {
    int64_t number = 0;
    host_syscall(__NR_setsockopt, fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_SIZE / 2},
                 sizeof(int));
    long size = UNINTERRUPTED(host_syscall(__NR_recvfrom, fd, &number, sizeof number, MSG_WAITALL));
    return size == sizeof number && number > 0 ? number : -ECONNABORTED;
}

/* Gives the connection's number, or an errno. */
static long take_client(int listener, long *fd) {
    if (host_syscall(__NR_poll, (&(struct pollfd){listener, POLLIN, 0}), 1, 0) <= 0) {
        return -EAGAIN;
    }
    *fd = host_syscall(__NR_accept4, listener, 0, 0, 0);
    long number = *fd < 0 ? *fd : receive_number((int)*fd);
    if (*fd >= 0 && number < 0) {
        host_syscall(__NR_close, *fd);
    }
    return number == -EMFILE || number > 0 ? number : -EAGAIN;
}

static void give_address(const void *address, uint32_t size, const uint64_t *arguments) {
    uint32_t *capacity = (uint32_t *)arguments[2];
    if (is_staged(arguments[1]) && is_staged(arguments[2])) {
        memcpy((void *)arguments[1], address, MIN(size, *capacity));
        *capacity = size;
    }
}

/* Behind the observer, as behind any proxy, every client is local. */
static void give_made_up_address(int family, uint16_t port, const uint64_t *arguments) {
    struct internet_address address = {.family = family, .port = __builtin_bswap16(port)};
    if (family == AF_INET) {
        memcpy(address.version_4, (uint8_t[]){LOOPBACK_FIRST_BYTE, 0, 0, 1}, 4);
    }
    address.version_6[sizeof address.version_6 - 1] = family == AF_INET6;
    give_address(&address,
                 family == AF_UNIX   ? sizeof address.family
                 : family == AF_INET ? VERSION_4_SIZE
                                     : sizeof address,
                 arguments);
}

static void give_peer(const struct description *socket, const uint64_t *arguments) {
    give_made_up_address(socket->family, FIRST_CLIENT_PORT + socket->number % CLIENT_PORTS,
                         arguments);
}

static long try_to_accept(const struct call *call, const struct description *listener) {
    long fd = -1;
    bool is_real = !audit.is_replaying && listener->kind == LISTENER;
    long number =
        advised(ADVICE_CONNECTION, is_real ? take_client((int)call->arguments[0], &fd) : -EAGAIN);
    if (number == -EAGAIN || number == -EMFILE) {
        return number;
    }
    if (listener->kind != LISTENER) {
        unfaithful("the advice gives a client to a socket that gets none");
    }
    struct traced_connection *traced = audit.is_replaying ? trace_claim(number, NULL) : NULL;
    fd = traced ? host_syscall(__NR_socket, AF_UNIX, SOCK_STREAM) : fd;
    if (fd < 0) {
        fail("no descriptor for a connection: %s; raise `ulimit -Hn`", error_text(fd));
    }
    uint64_t flags = call->number == __NR_accept4 ? call->arguments[3] : 0;
    if (flags & O_NONBLOCK) {
        host_syscall(__NR_fcntl, fd, F_SETFL, O_NONBLOCK);
    }
    if (flags & O_CLOEXEC) {
        host_syscall(__NR_fcntl, fd, F_SETFD, FD_CLOEXEC);
    }
    struct description *accepted = heap_allocate(sizeof *accepted);
    *accepted = *listener;
    accepted->kind = CONNECTION;
    accepted->references = 0;
    accepted->registrations = NULL;
    accepted->is_nonblocking = flags & O_NONBLOCK;
    accepted->number = number;
    accepted->traced = traced;
    give_peer(accepted, call->arguments);
    return descriptor_share(fd, accepted);
}

CALL(accept) {
    int fd = (int)call->arguments[0];
    struct wait wait = {};
    long result = KEEP_TRYING;
    while (result == KEEP_TRYING) {
        const struct description *listener = description_of(fd);
        if ((listener->kind != LISTENER && listener->kind != DEAF_LISTENER) ||
            listener->has_shut_input) {
            return listener->kind == CLOSED ? -EBADF : -EINVAL;
        }
        result = try_to_accept(call, listener);
        if (result == -EAGAIN && !listener->is_nonblocking) {
            result = wait_for_descriptor(call, &wait, fd, POLLIN, listener->read_timeout);
        }
    }
    return result;
}

static long call_observer(int fd, const char *library) {
    struct unix_address address = in_folder("procedures");
    char line[ADDRESS_CAPACITY + 1];
    long size = (long)format(line, sizeof line, "%s\n", library);
    bool is_sent = UNINTERRUPTED(host_syscall(__NR_connect, fd, &address, sizeof address)) == 0 &&
                   host_syscall(__NR_sendto, fd, line, size, MSG_NOSIGNAL) == size;
    return is_sent ? receive_number(fd) : -ECONNREFUSED;
}

CALL(connect) {
    struct description *socket = description_of(call->arguments[0]);
    const char *given = (const char *)call->arguments[1];
    const size_t name_start = sizeof(uint16_t) + sizeof PROCEDURES_ADDRESS_PREFIX;
    size_t size = (uint32_t)call->arguments[2];
    if (socket->kind != UNUSED_SOCKET) {
        return socket->kind == CLOSED ? -EBADF : -EISCONN;
    }
    if (socket->type != SOCK_STREAM) { /* getaddrinfo's, which only looks for a route */
        return -ENETUNREACH;
    }
    if (socket->family != AF_UNIX || !is_staged(call->arguments[1]) || size <= name_start ||
        memcmp(given + sizeof(uint16_t), "\0" PROCEDURES_ADDRESS_PREFIX,
               sizeof PROCEDURES_ADDRESS_PREFIX) != 0) {
        return refuse(-ENETUNREACH, "an outgoing connection, which the observer would not see");
    }
    char library[ADDRESS_CAPACITY];
    format(library, sizeof library, "%.*s", (int)(size - name_start), given + name_start);
    long number = advised(ADVICE_CONNECTION,
                          audit.is_replaying ? 0 : call_observer((int)call->arguments[0], library));
    if (number < 0) { /* only an observer that has gone turns a call down */
        if (audit.is_replaying) {
            trace_require_end();
        }
        return -ECONNREFUSED;
    }
    socket->kind = CONNECTION;
    socket->number = number;
    socket->traced = audit.is_replaying ? trace_claim(number, library) : NULL;
    return 0;
}

CALL(shutdown) {
    struct description *socket = description_of(call->arguments[0]);
    unsigned how = call->arguments[1];
    if (!is_socket(socket)) {
        return run_on_other(call);
    }
    if (how > SHUT_RDWR || socket->kind == UNUSED_SOCKET) {
        return how > SHUT_RDWR ? -EINVAL : -ENOTCONN;
    }
    announce_change();
    socket->has_shut_input |= how != SHUT_WR;
    socket->has_shut_output |= how != SHUT_RD;
    if (socket->traced) {
        socket->traced->has_shut_output = socket->has_shut_output;
    }
    if (socket->kind == DEAF_LISTENER) { /* wakes whoever waits in accept */
        host_syscall(__NR_write, call->arguments[0], &(uint64_t){1}, sizeof(uint64_t));
    } else if (!audit.is_replaying) {
        run_for_real(call);
    }
    return 0;
}

/* getsockname and getpeername. */
CALL(socket_name) {
    const struct description *socket = description_of(call->arguments[0]);
    if (!is_socket(socket)) {
        return run_on_other(call);
    }
    if (call->number == __NR_getpeername) {
        if (socket->kind != CONNECTION) {
            return -ENOTCONN;
        }
        give_peer(socket, call->arguments);
    } else if (socket->address_size) {
        give_address(socket->address, socket->address_size, call->arguments);
    } else {
        give_made_up_address(socket->family, 0, call->arguments);
    }
    return 0;
}
