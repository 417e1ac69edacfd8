#include "audit/calls.h"

#include "audit/audit.h"
#include "audit/descriptors.h"
#include "audit/epoll.h"
#include "audit/files.h"
#include "audit/machine.h"
#include "audit/readiness.h"
#include "audit/signals.h"
#include "audit/socket_options.h"
#include "audit/sockets.h"
#include "audit/status.h"
#include "audit/transfer.h"
#include "audit/waits.h"
#include "syscall_names.h"

static CALL(as_it_is) {
    return run_for_real(call);
}

/* A hint that changes nothing for a server whose threads take turns. */
static CALL(needless) {
    return 0;
}

/* As on an older kernel, where programs take another way. */
static CALL(unknown) {
    return -ENOSYS;
}

static CALL(no_attributes) {
    return -EOPNOTSUPP;
}

/* A call that is not here is refused. */
static call_server *const servers[SYSCALL_COUNT] = {
    /* Really run in both modes: files, and what stays inside the process. */
    [__NR_open] = audit_open,
    [__NR_openat] = audit_open,
    [__NR_creat] = audit_open,
    [__NR_truncate] = audit_on_path,
    [__NR_mkdir] = audit_on_path,
    [__NR_mkdirat] = audit_on_path,
    [__NR_rmdir] = audit_on_path,
    [__NR_unlink] = audit_on_path,
    [__NR_unlinkat] = audit_on_path,
    [__NR_rename] = audit_on_path,
    [__NR_renameat] = audit_on_path,
    [__NR_renameat2] = audit_on_path,
    [__NR_link] = audit_on_path,
    [__NR_linkat] = audit_on_path,
    [__NR_symlink] = audit_on_path,
    [__NR_symlinkat] = audit_on_path,
    [__NR_access] = audit_on_path,
    [__NR_faccessat] = audit_on_path,
    [__NR_faccessat2] = audit_on_path,
    [__NR_readlink] = audit_on_path,
    [__NR_readlinkat] = audit_on_path,
    [__NR_chdir] = audit_on_path,
    [__NR_chmod] = audit_on_path,
    [__NR_fchmodat] = audit_on_path,
    [__NR_lseek] = audit_on_file,
    [__NR_ftruncate] = audit_on_file,
    [__NR_fallocate] = audit_on_file,
    [__NR_fchmod] = audit_on_file,
    [__NR_fchdir] = audit_on_file,
    [__NR_flock] = audit_lock,
    [__NR_mmap] = audit_view,
    [__NR_mremap] = audit_view,
    [__NR_munmap] = audit_view,
    [__NR_stat] = audit_status,
    [__NR_lstat] = audit_status,
    [__NR_fstat] = audit_status,
    [__NR_newfstatat] = audit_status,
    [__NR_statfs] = audit_file_system,
    [__NR_fstatfs] = audit_file_system,
    [__NR_getdents64] = audit_list,
    [__NR_close] = audit_close,
    [__NR_close_range] = audit_close_range,
    [__NR_dup] = audit_duplicate,
    [__NR_dup2] = audit_duplicate,
    [__NR_dup3] = audit_duplicate,
    [__NR_eventfd] = audit_create_inner,
    [__NR_eventfd2] = audit_create_inner,
    [__NR_pipe] = audit_create_inner,
    [__NR_pipe2] = audit_create_inner,
    [__NR_socketpair] = audit_create_inner,
    [__NR_epoll_create] = audit_epoll_create,
    [__NR_epoll_create1] = audit_epoll_create,
    [__NR_epoll_ctl] = audit_epoll_control,
    [__NR_umask] = audit_as_it_is,

    /* By the kind of descriptor. A connection's bytes are the trace's. */
    [__NR_read] = audit_transfer,
    [__NR_write] = audit_transfer,
    [__NR_readv] = audit_transfer,
    [__NR_writev] = audit_transfer,
    [__NR_pread64] = audit_transfer,
    [__NR_pwrite64] = audit_transfer,
    [__NR_preadv] = audit_transfer,
    [__NR_pwritev] = audit_transfer,
    [__NR_recvfrom] = audit_transfer,
    [__NR_sendto] = audit_transfer,
    [__NR_recvmsg] = audit_transfer,
    [__NR_sendmsg] = audit_transfer,
    [__NR_sendfile] = audit_sendfile,
    [__NR_fcntl] = audit_control,
    [__NR_ioctl] = audit_control,
    [__NR_accept] = audit_accept,
    [__NR_accept4] = audit_accept,
    [__NR_connect] = audit_connect,
    [__NR_shutdown] = audit_shutdown,

    /* The advice says when they return. */
    [__NR_poll] = audit_poll,
    [__NR_ppoll] = audit_poll,
    [__NR_select] = audit_select,
    [__NR_pselect6] = audit_select,
    [__NR_epoll_wait] = audit_epoll_wait,
    [__NR_epoll_pwait] = audit_epoll_wait,
    [__NR_epoll_pwait2] = audit_epoll_wait,
    [__NR_futex] = audit_futex,
    [__NR_nanosleep] = audit_sleep,
    [__NR_clock_nanosleep] = audit_sleep,
    [__NR_sched_yield] = audit_yield,
    [__NR_pause] = audit_suspend,
    [__NR_rt_sigsuspend] = audit_suspend,
    [__NR_rt_sigtimedwait] = audit_await_signal,
    [__NR_fsync] = audit_sync,
    [__NR_fdatasync] = audit_sync,
    [__NR_syncfs] = audit_sync,
    [__NR_sync] = audit_sync,
    [__NR_sync_file_range] = audit_sync,

    /* Made only by the recorder, and answered from the advice. */
    [__NR_sysinfo] = audit_from_advice,
    [__NR_times] = audit_from_advice,
    [__NR_getrusage] = audit_from_advice,
    [__NR_getuid] = audit_from_advice,
    [__NR_geteuid] = audit_from_advice,
    [__NR_getgid] = audit_from_advice,
    [__NR_getegid] = audit_from_advice,
    [__NR_getresuid] = audit_from_advice,
    [__NR_getresgid] = audit_from_advice,
    [__NR_getgroups] = audit_from_advice,
    [__NR_setuid] = audit_from_advice,
    [__NR_setgid] = audit_from_advice,
    [__NR_setreuid] = audit_from_advice,
    [__NR_setregid] = audit_from_advice,
    [__NR_setresuid] = audit_from_advice,
    [__NR_setresgid] = audit_from_advice,
    [__NR_setgroups] = audit_from_advice,
    [__NR_capget] = audit_from_advice,
    [__NR_getcpu] = audit_from_advice,
    [__NR_sched_getaffinity] = audit_from_advice,
    [__NR_sched_getparam] = audit_from_advice,
    [__NR_sched_getscheduler] = audit_from_advice,
    [__NR_sched_get_priority_max] = audit_from_advice,
    [__NR_sched_get_priority_min] = audit_from_advice,
    [__NR_getpriority] = audit_from_advice,
    [__NR_clock_gettime] = audit_from_advice,
    [__NR_clock_getres] = audit_from_advice,
    [__NR_alarm] = audit_from_advice,
    [__NR_getitimer] = audit_from_advice,
    [__NR_setitimer] = audit_from_advice,
    [__NR_timer_delete] = audit_from_advice,
    [__NR_timer_gettime] = audit_from_advice,
    [__NR_timer_settime] = audit_from_advice,
    [__NR_timer_getoverrun] = audit_from_advice,
    [__NR_timerfd_gettime] = audit_from_advice,
    [__NR_timerfd_settime] = audit_from_advice,
    [__NR_timer_create] = audit_timer_create,
    [__NR_timerfd_create] = audit_timer_create,
    [__NR_prctl] = audit_prctl,
    [__NR_chown] = audit_on_attributes,
    [__NR_lchown] = audit_on_attributes,
    [__NR_fchown] = audit_on_attributes,
    [__NR_fchownat] = audit_on_attributes,
    [__NR_utime] = audit_on_attributes,
    [__NR_utimes] = audit_on_attributes,
    [__NR_futimesat] = audit_on_attributes,
    [__NR_utimensat] = audit_on_attributes,

    /* Answered here, with no word from the host. */
    [__NR_socket] = audit_socket,
    [__NR_bind] = audit_bind,
    [__NR_listen] = audit_listen,
    [__NR_getsockname] = audit_socket_name,
    [__NR_getpeername] = audit_socket_name,
    [__NR_setsockopt] = audit_set_option,
    [__NR_getsockopt] = audit_get_option,
    [__NR_kill] = audit_kill,
    [__NR_tkill] = audit_kill,
    [__NR_tgkill] = audit_kill,
    [__NR_rt_sigqueueinfo] = audit_kill,
    [__NR_rt_tgsigqueueinfo] = audit_kill,
    [__NR_rt_sigpending] = audit_pending_signals,
    [__NR_prlimit64] = audit_limit,
    [__NR_uname] = audit_uname,
    [__NR_getppid] = audit_own_process,
    [__NR_getpgrp] = audit_own_process,
    [__NR_getpgid] = audit_own_process,
    [__NR_getsid] = audit_own_process,
    [__NR_setsid] = audit_own_process,
    [__NR_wait4] = audit_own_process,
    [__NR_waitid] = audit_own_process,
    [__NR_fadvise64] = audit_needless,
    [__NR_readahead] = audit_needless,
    [__NR_setpgid] = audit_needless,
    [__NR_setpriority] = audit_needless,
    [__NR_ioprio_set] = audit_needless,
    [__NR_sched_setaffinity] = audit_needless,
    [__NR_sched_setparam] = audit_needless,
    [__NR_sched_setscheduler] = audit_needless,
    [__NR_statx] = audit_unknown,
    [__NR_openat2] = audit_unknown,
    [__NR_preadv2] = audit_unknown,
    [__NR_pwritev2] = audit_unknown,
    [__NR_copy_file_range] = audit_unknown,
    [__NR_membarrier] = audit_unknown,
    [__NR_mbind] = audit_unknown,
    [__NR_get_mempolicy] = audit_unknown,
    [__NR_set_mempolicy] = audit_unknown,
    [__NR_fchmodat2] = audit_unknown,
    [__NR_getxattr] = audit_no_attributes,
    [__NR_lgetxattr] = audit_no_attributes,
    [__NR_fgetxattr] = audit_no_attributes,
    [__NR_listxattr] = audit_no_attributes,
    [__NR_llistxattr] = audit_no_attributes,
    [__NR_flistxattr] = audit_no_attributes,
    [__NR_setxattr] = audit_no_attributes,
    [__NR_lsetxattr] = audit_no_attributes,
    [__NR_fsetxattr] = audit_no_attributes,
    [__NR_removexattr] = audit_no_attributes,
    [__NR_lremovexattr] = audit_no_attributes,
    [__NR_fremovexattr] = audit_no_attributes,
};

long serve_call(struct call *call) {
    static bool was_refused[SYSCALL_COUNT];
    size_t number = MIN(call->number, SYSCALL_COUNT - 1);
    if (servers[number]) {
        return servers[number](call);
    }
    if (!was_refused[number] && !audit.is_replaying) {
        message(REFUSAL "the system call %s", syscall_names[number]);
    }
    was_refused[number] = true;
    return -ENOSYS;
}
