/* It makes its system calls directly, since a thread must not be cancelled within a message. */
#include "procedure_server/stream.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

bool stream_send(int socket, const struct message *message) {
    uint32_t size = (uint32_t)message->size;
    struct iovec parts[] = {{&size, sizeof size}, {message->bytes, size}};
    while (parts[1].iov_len) {
        struct msghdr rest = {.msg_iov = parts, .msg_iovlen = 2};
        long sent = syscall(SYS_sendmsg, socket, &rest, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        for (struct iovec *part = parts; sent > 0; part++) {
            size_t step = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;
            *part = (struct iovec){(uint8_t *)part->iov_base + step, part->iov_len - step};
            sent -= (long)step;
        }
    }
    return true;
}

static bool read_all(int socket, uint8_t *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        long count = syscall(SYS_read, socket, bytes + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}

bool stream_receive(int socket, struct message *message) {
    uint32_t size;
    message_clear(message);
    if (!read_all(socket, (uint8_t *)&size, sizeof size))
        return false;
    uint8_t *bytes = message_extend(message, size);
    return bytes && read_all(socket, bytes, size);
}
