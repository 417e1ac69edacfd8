/* signalfd. The host's descriptor says when one is ready, to poll, select and epoll alike, but it
 * is never read: a read takes its signals as sigtimedwait does. */
#include <linux/signalfd.h>

#include "files/descriptors.h"
#include "marshal/program_memory.h"
#include "signals/sources.h"

static struct signalfd_siginfo record_of(const siginfo_t *info) {
    struct signalfd_siginfo record = {
        .ssi_signo = info->si_signo, .ssi_errno = info->si_errno, .ssi_code = info->si_code};
    int code = info->si_code;
    bool is_the_kernels = code > 0 && code != SI_KERNEL;
    if (code == SI_TIMER) {
        record.ssi_tid = info->si_tid;
        record.ssi_overrun = info->si_overrun;
    } else if (code == SI_SIGIO || (is_the_kernels && info->si_signo != SIGCHLD)) {
        record.ssi_band = info->si_band;
        record.ssi_fd = info->si_fd;
        return record;
    } else {
        record.ssi_pid = info->si_pid;
        record.ssi_uid = info->si_uid;
    }
    if (is_the_kernels) {
        record.ssi_status = info->si_status;
        record.ssi_utime = info->si_utime;
        record.ssi_stime = info->si_stime;
    } else if (code < 0) {
        record.ssi_ptr = (uint64_t)info->si_ptr;
        record.ssi_int = info->si_int;
    }
    return record;
}

static long signalfd_read(struct file *file, int, void *buffer, size_t size, uint64_t) {
    static const struct __kernel_timespec no_time;
    size_t done = 0;
    for (siginfo_t info; size - done >= sizeof(struct signalfd_siginfo);) {
        long signal = take_wanted_signal((uint64_t)file->state, &info, (uint64_t)&no_time,
                                         FORWARD_RUNTIME_POINTERS | FORWARD_INTERNAL);
        if (signal == OCALL_NOT_STARTED)
            continue;
        if (signal < 0)
            return done ? (long)done : -EAGAIN;
        struct signalfd_siginfo record = record_of(&info);
        memcpy((char *)buffer + done, &record, sizeof record);
        done += sizeof record;
    }
    return done ? (long)done : -EINVAL;
}

static long signalfd_stat(struct file *, int, struct stat *status) {
    *status = (struct stat){.st_nlink = 1, .st_mode = 0600, .st_blksize = PAGE_SIZE};
    return 0;
}

static const struct file_operations signalfd_operations = {
    .host_may_refuse = true,
    .stat = signalfd_stat,
    .read = signalfd_read,
    .read_may_wait = true,
};

SYSCALL_HANDLER(signalfd) {
    uint64_t mask;
    int fd = (int)arguments[0], flags = number == __NR_signalfd4 ? (int)arguments[3] : 0;
    if (arguments[2] != sizeof mask)
        return -EINVAL;
    if (copy_from_program(&mask, arguments[1], sizeof mask))
        return -EFAULT;
    struct file *file = fd == -1 ? file_create("anon_inode:[signalfd]", &signalfd_operations)
                                 : descriptor_file_inside(fd);
    long result = fd == -1 ? -ENOMEM : -EINVAL;
    if (file && file->operations == &signalfd_operations)
        result = forward_unhooked(number, arguments);
    else if (fd != -1 && forward_syscall(__NR_fcntl, (uint64_t[6]){fd, F_GETFD}) == -EBADF)
        result = -EBADF;
    if (result >= 0)
        file->state = (void *)(mask & ~UNBLOCKABLE_SIGNALS);
    if (result < 0 || fd != -1) {
        file_release(file);
        return result;
    }
    file->flags = O_RDWR | (flags & SFD_NONBLOCK);
    return descriptor_install((int)result, file, flags & SFD_CLOEXEC);
}
