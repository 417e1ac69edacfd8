#include "host/device.h"

#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <linux/uio.h>
#include <linux/wait.h>

#include "base/sockets.h"
#include "enclave/image_file.h"
#include "host/relaunch.h"
#include "host/thread.h"
#include "platform/platform.h"

#define KEEPER_REQUESTS 0 /* the keeper's descriptor of its socket */
#define INIT_PID 1

static struct lock keeper_lock;

/* A message of one byte with one descriptor, laid out as the kernel's msghdr and cmsghdr. */
struct descriptor_message {
    struct socket_message header;
    struct {
        uint64_t size;
        int level, type;
        int fd;
    } control;
    struct iovec part;
    char byte;
};

static long exchange(long call, int socket, struct descriptor_message *message, int flags) {
    message->part = (struct iovec){&message->byte, 1};
    message->header.pieces = &message->part;
    message->header.piece_count = 1;
    message->header.control = &message->control;
    message->header.control_size = sizeof message->control;
    long result;
    do {
        result = host_syscall(call, socket, &message->header, flags);
    } while (result == -EINTR);
    return result;
}

static long send_descriptor(int socket, int fd) {
    struct descriptor_message message = {.control = {.level = SOL_SOCKET, SCM_RIGHTS, fd}};
    message.control.size = offsetof(typeof(message.control), fd) + sizeof fd;
    return exchange(__NR_sendmsg, socket, &message, MSG_NOSIGNAL);
}

/* -EPIPE once the other side is gone. */
static long receive_descriptor(int socket) {
    struct descriptor_message message = {.control.fd = -EMFILE};
    long result = exchange(__NR_recvmsg, socket, &message, MSG_CMSG_CLOEXEC);
    if (result <= 0) {
        return result < 0 ? result : -EPIPE;
    }
    return message.control.fd;
}

/* Many processes share the socket for requests, so each request brings a socket of its own for the
 * answer. */
int device_run_keeper(void) {
    host_syscall(__NR_close_range, KEEPER_REQUESTS + 1, UINT32_MAX, 0);
    host_syscall(__NR_setsid);
    host_syscall(__NR_chdir, "/");
    host_syscall(__NR_prctl, PR_SET_NAME, KEEPER_NAME);
    for (long answers; (answers = receive_descriptor(KEEPER_REQUESTS)) >= 0;) {
        long device = platform_open_device();
        if (device >= 0) {
            send_descriptor((int)answers, (int)device);
            host_syscall(__NR_close, device);
        }
        host_syscall(__NR_close, answers);
    }
    return 0;
}

static bool adopts_orphans(void) {
    int is_subreaper = 0;
    host_syscall(__NR_prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || current_process()->pid == INIT_PID;
}

/* The program's wait() must never see the keeper. So the keeper is a grandchild whose parent ends
 * at once, and it execs to let go of the program's memory. A program that adopts orphans would get
 * it back. There it is a direct child with no exit signal, which a plain wait() passes over. That
 * child does not exec, since an exec would give it an exit signal. */
static void start_keeper(int requests) {
    bool stays_child = adopts_orphans();
    uint64_t mask = block_all_signals();
    long child = host_syscall(__NR_clone, 0);
    if (child == 0) {
        host_syscall(__NR_dup2, requests, KEEPER_REQUESTS);
        host_syscall(__NR_fcntl, KEEPER_REQUESTS, F_SETFD, 0);
        if (stays_child) {
            device_run_keeper();
        } else if (host_syscall(__NR_clone, SIGCHLD) == 0) {
            exec_loader(KEEPER_NAME, KEEPER_VARIABLE "=1");
        }
        host_syscall(__NR_exit_group, 0);
    }
    if (child > 0 && !stays_child) {
        host_syscall(__NR_wait4, child, 0, __WALL);
    }
    set_signal_mask(mask);
}

static long open_socket_pair(void *ends) {
    return host_syscall(__NR_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
}

void device_keep_access(void) {
    if (hidden_descriptor(HIDDEN_KEEPER) >= 0) {
        return;
    }
    lock_acquire(&keeper_lock);
    int ends[2] = {};
    if (hidden_descriptor(HIDDEN_KEEPER) < 0 &&
        with_spare_descriptors(open_socket_pair, ends) == 0) {
        start_keeper(ends[1]);
        host_syscall(__NR_close, ends[1]);
        hidden_adopt(HIDDEN_KEEPER, ends[0]);
    }
    lock_release(&keeper_lock);
}

void device_after_fork(void) {
    keeper_lock = (struct lock){};
}

static long ask_keeper(void) {
    int ends[2] = {};
    long result = open_socket_pair(ends);
    if (result < 0) {
        return result;
    }
    result = send_descriptor(hidden_descriptor(HIDDEN_KEEPER), ends[1]);
    host_syscall(__NR_close, ends[1]);
    if (result >= 0) {
        result = receive_descriptor(ends[0]);
    }
    host_syscall(__NR_close, ends[0]);
    return result;
}

static long open_device([[maybe_unused]] void *unused) {
    long device = hidden_descriptor(HIDDEN_KEEPER) >= 0 ? ask_keeper() : -EPIPE;
    return device >= 0 ? device : platform_open_device();
}

int device_open(void) {
    long result = with_spare_descriptors(open_device, NULL);
    if (result >= 0) {
        result = hidden_adopt(HIDDEN_DEVICE, (int)result);
    }
    if (result < 0) {
        fail("%s: cannot open the SGX device: %s; run `sgxrewrite doctor`", image.name,
             error_text(result));
    }
    return hidden_descriptor(HIDDEN_DEVICE);
}
