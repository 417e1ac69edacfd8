#include "serve/taken_ids.h"

#include <linux/sched.h>
#include <linux/time_types.h>
#include <linux/wait.h>

#include "host/thread.h"
#include "platform/platform.h"

bool id_is_taken(const struct taken_ids *taken, long id) {
    for (uint64_t i = 0; taken && i < taken->count; i++) {
        if (taken->ids[i] == (uint64_t)id) {
            return true;
        }
    }
    return false;
}

bool may_try_another_id(const struct taken_ids *taken, uint64_t *discarded) {
    if (++*discarded <= taken->count) {
        return true;
    }
    message("every free process id is among the last %lu that this program has seen; raise "
            "kernel.pid_max",
            taken->count);
    return false;
}

/* Takes the child's SIGCHLD away, unless that of another child may have merged with it. */
static void withdraw_child_signal(long pid) {
    const uint64_t wanted = SIGNAL_BIT(SIGCHLD);
    const struct __kernel_timespec no_time = {};
    siginfo_t info = {};
    if (host_syscall(__NR_rt_sigtimedwait, &wanted, &info, &no_time, sizeof wanted) < 0) {
        return;
    }
    if (info.si_pid == pid) {
        info = (siginfo_t){};
        host_syscall(__NR_waitid, P_ALL, 0, &info,
                     WEXITED | WSTOPPED | WCONTINUED | WNOHANG | WNOWAIT);
    }
    if (info.si_signo) {
        host_syscall(__NR_rt_sigqueueinfo, current_thread()->tid, SIGCHLD, &info);
    }
}

void discard_child(long pid, uint64_t flags, const int *pidfd) {
    while (host_syscall(__NR_wait4, pid, 0, __WALL) == -EINTR) {
    }
    if (flags & CLONE_PIDFD) {
        host_syscall(__NR_close, *pidfd);
    }
    withdraw_child_signal(pid);
}
