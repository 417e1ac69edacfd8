/* The socket over which two enclaves talk. It carries only what they have encrypted. */
#include <asm/signal.h>
#include <linux/wait.h>

#include "base/sockets.h"
#include "serve/process/process.h"

static long open_socket_pair(void *ends) {
    return host_syscall(__NR_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

void channel_reserve_descriptors(void) {
    for (enum hidden_handle handle = HIDDEN_FIRST_RESERVE; handle <= HIDDEN_LAST_RESERVE;
         handle++) {
        hidden_reserve(handle);
    }
}

static long open_ends(struct host_thread *thread) {
    int ends[2] = {};
    hidden_lock();
    bool is_open = with_spare_descriptors(open_socket_pair, ends) == 0;
    long own = is_open ? hidden_adopt_channel(ends[0]) : -EAGAIN;
    long other = is_open ? hidden_adopt_channel(ends[1]) : -EAGAIN;
    hidden_unlock();
    if (own < 0 || other < 0) {
        /* Closes the end that was adopted, if either was. */
        hidden_close(MAX(MAX(own, other), HIDDEN_NONE));
        return -EAGAIN;
    }
    thread->channel = own;
    thread->channel_child = 0;
    return other;
}

long channel_open(struct host_thread *thread) {
    long other = open_ends(thread);
    if (other >= 0) {
        return other;
    }
    for (enum hidden_handle handle = HIDDEN_FIRST_RESERVE; handle <= HIDDEN_LAST_RESERVE;
         handle++) {
        hidden_close(handle);
    }
    return open_ends(thread);
}

static long transfer(struct host_thread *thread, long call, uint64_t address, uint64_t size,
                     int flags) {
    for (uint64_t done = 0; done < size;) {
        long result = hidden_call(call, thread->channel, address + done, size - done, flags);
        if (result <= 0 && result != -EINTR) {
            return result < 0 ? result : -EPIPE;
        }
        done += MAX(result, 0);
    }
    return 0;
}

long channel_send(struct host_thread *thread, uint64_t address, uint64_t size) {
    return transfer(thread, __NR_sendto, address, size, MSG_NOSIGNAL);
}

long channel_receive(struct host_thread *thread, uint64_t address, uint64_t size) {
    return transfer(thread, __NR_recvfrom, address, size, MSG_WAITALL);
}

void channel_close(struct host_thread *thread, bool abandon_child) {
    if (abandon_child && thread->channel_child > 0) {
        host_syscall(__NR_kill, thread->channel_child, SIGKILL);
        host_syscall(__NR_wait4, thread->channel_child, 0, __WALL);
    }
    hidden_close(thread->channel);
    thread->channel = HIDDEN_NONE;
    thread->channel_child = 0;
    channel_reserve_descriptors();
}
