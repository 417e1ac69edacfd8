#include "serve/pipes/zeros.h"

#include <linux/fs.h>
#include <linux/poll.h>

#define BLOCK_OF_ZEROS 0x10000
#define AT_POSITION (-1)
#define SPLICE_F_NONBLOCK 0x2

alignas(PAGE_SIZE) static uint8_t zeros[BLOCK_OF_ZEROS];
static uint8_t discarded[BLOCK_OF_ZEROS];

unsigned events_now(int fd, short events) {
    struct pollfd entry = {.fd = fd, .events = events};
    while (host_syscall(__NR_poll, &entry, 1, 0) == -EINTR) {
    }
    return entry.revents;
}

/* A pipe that polls as writable has a free page. The odd bytes go first, as in the kernel, which
 * adds them to its last page. */
static long write_by_pages(int fd, size_t size) {
    size_t done = 0;
    long result = -EAGAIN;
    while (done < size && events_now(fd, POLLOUT)) {
        result = host_syscall(__NR_write, fd, zeros, (size - done - 1) % PAGE_SIZE + 1);
        if (result < 0) {
            break;
        }
        done += result;
    }
    return done ? (long)done : result;
}

static long move_through_pipe(const struct pipe_request *request, const struct iovec *pieces,
                              size_t count, size_t size) {
    long number = request->writes ? __NR_pwritev2 : __NR_preadv2;
    unsigned flags = request->flags & ~RWF_NOWAIT;
    /* Whole pages fill a pipe in the same way if they are lent, which saves copying them. */
    if (request->writes && size % PAGE_SIZE == 0 && !flags) {
        long lent = host_syscall(__NR_vmsplice, request->fd, pieces, count, SPLICE_F_NONBLOCK);
        if (lent != -ENOSYS && lent != -EPERM) { /* as a seccomp filter may answer */
            return lent;
        }
    }
    long result = host_syscall(number, request->fd, pieces, count, AT_POSITION, 0,
                               flags | (request->has_nonblocking_file ? 0 : RWF_NOWAIT));
    if (result != -EOPNOTSUPP || flags) {
        return result;
    }
    /* Before Linux 6.4 a pipe lacks RWF_NOWAIT. The queue's lock keeps what poll says true. */
    if (request->writes) {
        return write_by_pages(request->fd, size);
    }
    return events_now(request->fd, POLLIN) ? host_syscall(__NR_readv, request->fd, pieces, count)
                                           : -EAGAIN;
}

long move_zeros(const struct pipe_request *request, size_t size, struct socket_message *message,
                unsigned flags) {
    struct iovec pieces[MOST_ZEROS / BLOCK_OF_ZEROS];
    size_t count = 0;
    size = MIN(size, MOST_ZEROS);
    for (size_t done = 0; done < size; done += BLOCK_OF_ZEROS) {
        pieces[count++] =
            (struct iovec){request->writes ? zeros : discarded, MIN(size - done, BLOCK_OF_ZEROS)};
    }
    if (!request->end.pipe->type) {
        return move_through_pipe(request, pieces, count, size);
    }
    message->pieces = pieces;
    message->piece_count = count;
    long result = host_syscall(request->writes ? __NR_sendmsg : __NR_recvmsg, request->fd, message,
                               request->flags | flags | MSG_DONTWAIT);
    message->pieces = NULL;
    return result;
}
