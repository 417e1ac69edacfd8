/* A read or a write, in whichever form the server made it. */
#pragma once
#include "audit/call.h"

struct transfer {
    int fd;
    bool writes;
    uint8_t *bytes; /* the runtime stages a vector as one piece */
    size_t size;
    unsigned flags; /* MSG_ */
    int64_t offset; /* in a file, or AT_POSITION */
};
#define AT_POSITION (-1)

/* read, write, recvfrom, sendto, and their forms with vectors, offsets and messages. */
CALL(transfer);
CALL(sendfile);
/* fcntl and ioctl. */
CALL(control);
