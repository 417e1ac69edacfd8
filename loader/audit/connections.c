#include "audit/connections.h"

#include <asm/ioctls.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/signals.h"
#include "audit/verdict.h"
#include "audit/waits.h"
#include "base/sockets.h"

/* Of the socket's buffer, beside its bytes. Linux takes less. */
#define COST_OF_WRITE 1024

/* The size, or EAGAIN, or `on_failure` if the observer has closed its end. */
static long move_for_real(const struct transfer *transfer, long on_failure) {
    unsigned flags = (transfer->flags & MSG_PEEK) | MSG_DONTWAIT | MSG_NOSIGNAL;
    long result = host_syscall(transfer->writes ? __NR_sendto : __NR_recvfrom, transfer->fd,
                               transfer->bytes, transfer->size, flags);
    return result >= 0 || result == -EAGAIN ? result : on_failure;
}

static void require_end(const struct description *connection) {
    connection->traced->is_shown_ended = true;
    if (!connection->has_shut_input) {
        trace_require_input_end(connection->traced);
        if (connection->traced->input.size) { /* the observer drops it only with the connection */
            trace_require_broken(connection->traced);
        }
    }
}

/* Servers count on it: what they have been shown stays until they read it. */
static void show_input(struct traced_connection *traced, size_t size, size_t room) {
    if (size > room || size < MIN(traced->input_shown, room) || (size && traced->is_shown_ended)) {
        unfaithful("the advice gives a read an impossible result");
    }
    trace_require_input(traced, size);
    traced->input_shown = MAX(traced->input_shown, size);
}

static long replay_read(const struct description *connection, const struct transfer *transfer) {
    struct traced_connection *traced = connection->traced;
    long size = advised(ADVICE_READ, 0);
    bool would_block = size == -EAGAIN && !traced->is_shown_readable;
    show_input(traced, would_block ? 0 : size, transfer->size);
    if (size == 0) {
        require_end(connection);
        traced->is_shown_readable = true;
    } else if (size > 0) {
        memcpy(transfer->bytes, bytes_of(&traced->input), size);
    }
    if (size > 0 && !(transfer->flags & MSG_PEEK)) {
        bytes_drop(&traced->input, size);
        traced->input_read += size;
        traced->input_shown -= size;
        traced->is_shown_readable = false;
    }
    return size;
}

/* A kill may come between the recorder's write and its event. So the bytes count as made before the
 * advice is asked, and those that it does not confirm are taken back. */
static long replay_write(struct traced_connection *traced, const struct transfer *transfer) {
    memcpy(bytes_extend(&traced->output, transfer->size), transfer->bytes, transfer->size);
    size_t socket_use = traced->socket_use;
    traced->unconfirmed = transfer->size;
    long size = advised(ADVICE_WRITE, 0);
    traced->unconfirmed = 0;
    size_t sent = MAX(size, 0), unsent = transfer->size - sent;
    bool is_cut = size == -EAGAIN || (sent && sent < transfer->size);
    bool is_possible = is_cut ? trace_may_cut_write(socket_use, sent) : !unsent || size == -EPIPE;
    if (!is_possible || unsent > traced->output.size) {
        unfaithful("the advice gives a write an impossible result");
    }
    traced->output.size -= unsent;
    traced->socket_use += sent ? sent + COST_OF_WRITE : 0;
    if (size == -EPIPE) {
        trace_require_broken(traced);
    }
    trace_require_output_read(traced);
    return size;
}

static long attempt(const struct description *connection, const struct transfer *transfer) {
    if (!transfer->writes) {
        return audit.is_replaying ? replay_read(connection, transfer)
                                  : advised(ADVICE_READ, move_for_real(transfer, 0));
    }
    if (connection->has_shut_output) {
        return -EPIPE;
    }
    announce_change();
    return audit.is_replaying ? replay_write(connection->traced, transfer)
                              : advised(ADVICE_WRITE, move_for_real(transfer, -EPIPE));
}

long move_on_connection(struct call *call, struct transfer *transfer) {
    if (transfer->flags & MSG_OOB) {
        return refuse(-EOPNOTSUPP, "urgent data, which TLS does not carry");
    }
    uint64_t number = description_of(transfer->fd)->number;
    bool wants_all =
        transfer->writes || (transfer->flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
    struct wait wait = {};
    long done = 0, result = 0;
    while (transfer->size) {
        const struct description *connection = description_of(transfer->fd);
        bool may_wait = !connection->is_nonblocking && !(transfer->flags & MSG_DONTWAIT);
        result = connection->number == number ? attempt(connection, transfer) : -EBADF;
        if (result == -EAGAIN && may_wait) {
            result = wait_for_descriptor(
                call, &wait, transfer->fd, transfer->writes ? POLLOUT : POLLIN,
                transfer->writes ? connection->write_timeout : connection->read_timeout);
        }
        if (result > 0) {
            done += result;
            transfer->bytes += result;
            transfer->size -= result;
        }
        if (result != KEEP_TRYING && (result <= 0 || !may_wait || !wants_all)) {
            break;
        }
    }
    return done
               ?: transfer->flags & MSG_NOSIGNAL ? result
                                                 : signal_broken_pipe(call->thread, result);
}

int waiting_input(int fd) {
    int size = 0;
    if (!audit.is_replaying) {
        host_syscall(__NR_ioctl, fd, FIONREAD, &size);
    }
    uint64_t claimed = advised(ADVICE_READ, size);
    const struct description *connection = description_of(fd);
    if (audit.is_replaying) {
        show_input(connection->traced, claimed, INT32_MAX);
        if (!claimed && connection->traced->is_shown_readable) {
            require_end(connection);
        }
    }
    return (int)claimed;
}

void check_connection_events(const struct description *connection, unsigned events) {
    struct traced_connection *traced = connection->traced;
    if (events & POLLHUP && !connection->has_shut_output) {
        trace_require_broken(traced);
    }
    if (connection->has_shut_input) {
        return;
    }
    if (events & (POLLHUP | POLLRDHUP)) {
        trace_require_input_end(traced);
    }
    if (events & (POLLIN | POLLRDNORM)) {
        trace_require_readable(traced);
    }
    if (events & (POLLHUP | POLLRDHUP | POLLIN | POLLRDNORM)) {
        traced->is_shown_readable = true;
    }
}
