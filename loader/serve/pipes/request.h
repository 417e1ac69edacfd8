/* Each of the calls that read or write a sealed pipe, in one shape. */
#pragma once
#include "base/sockets.h"
#include "serve/pipes/table.h"

struct pipe_request {
    int fd;
    struct sealed_end end;
    bool writes, is_datagram;
    bool has_nonblocking_file, may_wait;
    uint64_t data; /* staged, but without the bytes */
    size_t size;
    unsigned flags; /* MSG_ for a socket, RWF_ for a pipe */

    struct socket_message message; /* the address and the control data */
    struct socket_message *staged_message;
    uint32_t *staged_name_size;
};

/* False if the call can move no byte, so that the kernel may have it as it is. */
bool pipe_request_read(struct pipe_request *request, struct pipe_transfer *transfer);

/* Leaves the address, the control data and the flags of a read where the enclave expects them. */
void pipe_request_answer(const struct pipe_request *request, const struct socket_message *received);
