#include "serve/pipes/request.h"

#include <linux/fcntl.h>
#include <linux/fs.h>

#define AT_POSITION UINT64_MAX

enum shape : uint8_t { NO_TRANSFER, BUFFER, VECTOR, FLAGGED_VECTOR, ADDRESSED_BUFFER, MESSAGE };

static const struct call_shape {
    enum shape shape;
    bool writes;
} shapes[] = {
    [__NR_read] = {BUFFER, false},
    [__NR_write] = {BUFFER, true},
    [__NR_readv] = {VECTOR, false},
    [__NR_writev] = {VECTOR, true},
    [__NR_preadv2] = {FLAGGED_VECTOR, false},
    [__NR_pwritev2] = {FLAGGED_VECTOR, true},
    [__NR_recvfrom] = {ADDRESSED_BUFFER, false},
    [__NR_sendto] = {ADDRESSED_BUFFER, true},
    [__NR_recvmsg] = {MESSAGE, false},
    [__NR_sendmsg] = {MESSAGE, true},
};

/* The enclave stages a vector as one piece, or none. */
static bool read_vector(struct pipe_request *request, const struct iovec *vector, size_t count) {
    request->data = count == 1 ? (uint64_t)vector->iov_base : 0;
    request->size = count == 1 ? vector->iov_len : 0;
    return count <= 1;
}

static void read_address(struct pipe_request *request, uint64_t name, uint64_t size) {
    request->message.name = (void *)name;
    if (request->writes) {
        request->message.name_size = size;
    } else if (name && size >= LOWEST_PAGE) {
        request->staged_name_size = (uint32_t *)size;
        request->message.name_size = *request->staged_name_size;
    }
}

static bool read_arguments(struct pipe_request *request, enum shape shape,
                           const uint64_t *arguments) {
    bool is_socket = request->end.pipe && request->end.pipe->type;
    request->data = arguments[1];
    request->size = arguments[2];
    switch (shape) {
    case BUFFER:
        return true;
    case VECTOR:
        return read_vector(request, (void *)arguments[1], arguments[2]);
    case FLAGGED_VECTOR:
        request->flags = is_socket ? 0 : arguments[5];
        request->may_wait &= !(arguments[5] & RWF_NOWAIT);
        return arguments[3] == AT_POSITION &&
               read_vector(request, (void *)arguments[1], arguments[2]);
    case ADDRESSED_BUFFER:
        request->flags = arguments[3];
        read_address(request, arguments[4], arguments[5]);
        return is_socket;
    case MESSAGE:
        request->flags = arguments[2];
        request->staged_message = (void *)arguments[1];
        request->message = *request->staged_message;
        return is_socket &&
               read_vector(request, request->message.pieces, request->message.piece_count);
    default:
        return false;
    }
}

bool pipe_request_read(struct pipe_request *request, struct pipe_transfer *transfer) {
    struct call_shape call =
        transfer->number < COUNT_OF(shapes) ? shapes[transfer->number] : (struct call_shape){};
    int fd = (int)transfer->arguments[0];
    long status = host_syscall(__NR_fcntl, fd, F_GETFL);
    *request = (struct pipe_request){
        .fd = fd,
        .end = pipe_find(fd),
        .writes = call.writes,
        .has_nonblocking_file = status & O_NONBLOCK,
        .may_wait = !(status & O_NONBLOCK),
    };
    if (!read_arguments(request, call.shape, transfer->arguments) || !request->end.pipe ||
        status & O_PATH || (status & O_ACCMODE) == (call.writes ? O_RDONLY : O_WRONLY) ||
        (long)request->size < 0) {
        return false;
    }
    request->is_datagram = request->end.pipe->type > SOCK_STREAM;
    request->may_wait &= !(request->end.pipe->type && request->flags & MSG_DONTWAIT);
    if (!request->size && !request->is_datagram && call.shape == MESSAGE && !call.writes) {
        /* Descriptors must not come before the record that vouches for them. */
        request->staged_message->control_size = 0;
        transfer->arguments[2] |= MSG_PEEK;
    }
    bool has_empty_datagram = call.shape >= ADDRESSED_BUFFER || transfer->number == __NR_write;
    return request->size || (request->is_datagram && has_empty_datagram);
}

void pipe_request_answer(const struct pipe_request *request,
                         const struct socket_message *received) {
    if (request->staged_name_size) {
        *request->staged_name_size = received->name_size;
    }
    if (request->staged_message && !request->writes) {
        request->staged_message->name_size = received->name_size;
        request->staged_message->control_size = received->control_size;
        request->staged_message->flags = received->flags;
    }
}
