#include "audit/transfer.h"

#include <asm/ioctls.h>
#include <linux/fcntl.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/connections.h"
#include "audit/files.h"
#include "audit/waits.h"
#include "base/sockets.h"

#define SENDFILE_PIECE 0x40000

enum { WRITES = 1, VECTOR = 2, MESSAGE = 4, OFFSET = 8, FLAGS = 16 };

static const uint8_t forms[] = {
    [__NR_write] = WRITES,
    [__NR_readv] = VECTOR,
    [__NR_writev] = WRITES | VECTOR,
    [__NR_pread64] = OFFSET,
    [__NR_pwrite64] = WRITES | OFFSET,
    [__NR_preadv] = VECTOR | OFFSET,
    [__NR_pwritev] = WRITES | VECTOR | OFFSET,
    [__NR_recvfrom] = FLAGS,
    [__NR_sendto] = WRITES | FLAGS,
    [__NR_recvmsg] = MESSAGE,
    [__NR_sendmsg] = WRITES | MESSAGE,
};

/* Also says that what is received has no sender and no control data. */
static long describe(const struct call *call, struct transfer *transfer) {
    static const struct iovec no_piece;
    const uint64_t *given = call->arguments;
    unsigned form = forms[call->number];
    const struct iovec *piece = &(struct iovec){(void *)given[1], given[2]};
    struct socket_message *message = form & MESSAGE ? (void *)given[1] : NULL;
    if (form & (VECTOR | MESSAGE) && !is_staged(given[1])) {
        return -EFAULT;
    }
    if (form & (VECTOR | MESSAGE)) {
        size_t count = message ? message->piece_count : (uint32_t)given[2];
        piece = message ? message->pieces : (const void *)given[1];
        if (count > 1 || (count && !is_staged((uint64_t)piece))) {
            return count > 1 ? -EINVAL : -EFAULT;
        }
        piece = count ? piece : &no_piece;
    }
    *transfer = (struct transfer){(int)given[0],
                                  form & WRITES,
                                  piece->iov_base,
                                  piece->iov_len,
                                  .flags = message        ? given[2]
                                           : form & FLAGS ? given[3]
                                                          : 0,
                                  .offset = form & OFFSET ? (int64_t)given[3] : AT_POSITION};
    if (message && !transfer->writes) {
        message->name_size = message->control_size = message->flags = 0;
    }
    if (call->number == __NR_recvfrom && is_staged(given[5])) {
        *(uint32_t *)given[5] = 0;
    }
    if (form & OFFSET && transfer->offset < 0) {
        return -EINVAL;
    }
    return transfer->size && !is_staged((uint64_t)transfer->bytes) ? -EFAULT : 0;
}

static bool is_ready(int fd, short events) {
    return host_syscall(__NR_poll, (&(struct pollfd){fd, events, 0}), 1, 0) > 0;
}

/* Only the baton's holder uses an event counter, so one that is ready stays so. */
static long move_on_inner(struct call *call, const struct transfer *transfer) {
    short events = transfer->writes ? POLLOUT : POLLIN;
    struct wait wait = {};
    long result = KEEP_TRYING;
    while (result == KEEP_TRYING) {
        const struct description *inner = description_of(transfer->fd);
        result = inner->kind != INNER ? -EBADF
                 : inner->is_nonblocking || is_ready(transfer->fd, events)
                     ? run_for_real(call)
                     : wait_for_descriptor(call, &wait, transfer->fd, events, 0);
    }
    return result;
}

static long read_timer(struct call *call, const struct transfer *transfer) {
    if (transfer->writes || transfer->size < sizeof(uint64_t)) {
        return -EINVAL;
    }
    int64_t *expirations = (int64_t *)transfer->bytes;
    struct wait wait = {};
    long result = KEEP_TRYING;
    while (result == KEEP_TRYING && description_of(transfer->fd)->kind == TIMER) {
        bool has_fired =
            !audit.is_replaying && is_ready(transfer->fd, POLLIN) && run_for_real(call) > 0;
        *expirations = advised(ADVICE_RESULT, has_fired ? *expirations : 0);
        result = *expirations ? (long)sizeof *expirations
                 : description_of(transfer->fd)->is_nonblocking
                     ? -EAGAIN
                     : wait_for_descriptor(call, &wait, transfer->fd, POLLIN, 0);
    }
    return result == KEEP_TRYING ? -EBADF : result;
}

static long move_on_stream(const struct transfer *transfer) {
    for (size_t done = 0; transfer->writes && !audit.is_replaying && done < transfer->size;) {
        long size = UNINTERRUPTED(
            host_syscall(__NR_write, transfer->fd, transfer->bytes + done, transfer->size - done));
        done = size > 0 ? done + size : transfer->size;
    }
    return transfer->writes ? (long)transfer->size : 0;
}

static long move(struct call *call, struct transfer *transfer) {
    enum descriptor_kind kind = description_of(transfer->fd)->kind;
    if (kind != CLOSED && kind != FILE_OR_FOLDER && transfer->offset != AT_POSITION) {
        return -ESPIPE;
    }
    switch (kind) {
    case CLOSED:
        return -EBADF;
    case FILE_OR_FOLDER:
        return move_on_file(transfer);
    case CONNECTION:
        return move_on_connection(call, transfer);
    case INNER:
        return call->number == __NR_sendfile ? -EINVAL : move_on_inner(call, transfer);
    case TIMER:
        return read_timer(call, transfer);
    case STANDARD_STREAM:
        return move_on_stream(transfer);
    case EPOLL:
        return -EINVAL;
    default:
        return transfer->writes ? refuse(-ENOTCONN, "sending on a socket that has no connection")
                                : -ENOTCONN;
    }
}

CALL(transfer) {
    struct transfer transfer;
    enum descriptor_kind kind = description_of(call->arguments[0])->kind;
    if (forms[call->number] & (FLAGS | MESSAGE) &&
        (kind == FILE_OR_FOLDER || kind == STANDARD_STREAM)) {
        return -ENOTSOCK;
    }
    return describe(call, &transfer) ?: move(call, &transfer);
}

/* A read and a write, of one piece. */
CALL(sendfile) {
    int source = (int)call->arguments[1];
    int64_t *offset = is_staged(call->arguments[2]) ? (int64_t *)call->arguments[2] : NULL;
    if (description_of(source)->kind != FILE_OR_FOLDER) {
        return description_of(source)->kind == CLOSED ? -EBADF : -EINVAL;
    }
    size_t size = MIN(call->arguments[3], SENDFILE_PIECE);
    void *buffer = heap_allocate(size);
    int64_t start = offset ? *offset : host_syscall(__NR_lseek, source, 0, SEEK_FROM_HERE);
    long result =
        move_on_file(&(struct transfer){source, .bytes = buffer, .size = size, .offset = start});
    if (result > 0) {
        result = move(call, &(struct transfer){(int)call->arguments[0], true, buffer, result,
                                               .offset = AT_POSITION});
    }
    if (result > 0 && offset) {
        *offset += result;
    } else if (result > 0) {
        host_syscall(__NR_lseek, source, start + result, SEEK_FROM_START);
    }
    heap_release(buffer);
    return result;
}

static long control_by_ioctl(const struct call *call, struct description *description) {
    unsigned request = call->arguments[1];
    int *value = (int *)call->arguments[2];
    if ((request == FIONBIO || request == FIONREAD) && !is_staged(call->arguments[2])) {
        return -EFAULT;
    }
    if (request == FIONREAD && description->kind == CONNECTION) {
        *value = waiting_input((int)call->arguments[0]);
        return 0;
    }
    if (request == FIONBIO) {
        description->is_nonblocking = *value;
        return description->kind == STANDARD_STREAM ? 0 : run_for_real(call);
    }
    bool is_real = description->kind == INNER || description->kind == FILE_OR_FOLDER;
    return request == FIOCLEX || request == FIONCLEX || (request == FIONREAD && is_real)
               ? run_for_real(call)
               : -ENOTTY;
}

CALL(control) {
    struct description *description = description_of(call->arguments[0]);
    bool is_stream = description->kind == STANDARD_STREAM;
    if (description->kind == CLOSED || call->number == __NR_ioctl) {
        return description->kind == CLOSED ? -EBADF : control_by_ioctl(call, description);
    }
    switch ((int)call->arguments[1]) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return audit_duplicate(call);
    case F_GETFL:
        return is_stream ? O_RDWR : run_for_real(call);
    case F_SETFL:
        if (call->arguments[2] & FASYNC) {
            return refuse(-EINVAL, "signals for ready descriptors (O_ASYNC)");
        }
        description->is_nonblocking = call->arguments[2] & O_NONBLOCK;
        return is_stream ? 0 : run_for_real(call);
    case F_GETFD:
    case F_SETFD:
        return run_for_real(call);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
        return description->kind == INNER ? run_for_real(call) : -EBADF;
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return audit_lock(call);
    default:
        return refuse(-EINVAL, "an fcntl for owners, leases, seals, hints or notifications");
    }
}
