#include "serve/event_counter.h"

#include <asm/stat.h>
#include <linux/aio_abi.h>
#include <linux/poll.h>
#include <linux/stat.h>

#include "host/hidden_descriptors.h"

/* A write cannot take a counter to its last value, which reports the overflow. Only the kernel can,
 * so it gets a request that ends at once. */
static void overflow_counter(int fd) {
    aio_context_t context = 0;
    if (host_syscall(__NR_io_setup, 1, &context) < 0) {
        return;
    }
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_POLL,
                           .aio_fildes = fd,
                           .aio_buf = POLLIN | POLLOUT,
                           .aio_flags = IOCB_FLAG_RESFD,
                           .aio_resfd = fd};
    host_syscall(__NR_io_submit, context, 1, &(struct iocb *){&request});
    host_syscall(__NR_io_destroy, context);
}

void count_event(int fd) {
    /* A counter has no file type. Any other file must not get the bytes. */
    struct stat status = {};
    if (host_syscall(__NR_fstat, fd, &status) < 0 || status.st_mode & S_IFMT || is_hidden(fd)) {
        return;
    }
    struct pollfd counter = {fd, POLLOUT, 0};
    host_syscall(__NR_poll, &counter, 1, 0);
    if (!(counter.revents & POLLOUT) ||
        host_syscall(__NR_write, fd, &(uint64_t){1}, sizeof(uint64_t)) < 0) {
        overflow_counter(fd);
    }
}
