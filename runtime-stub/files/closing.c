/* close, dup and their like. The table says what they did, whatever the host makes of them. */
#include <asm/ioctls.h>
#include <linux/close_range.h>

#include "boundary/report.h"
#include "files/replacing.h"

/* Linux's usual limit. A number from here on can honestly be out of range. */
#define USUAL_DESCRIPTOR_LIMIT 1024

/* Takes over the reference. */
static long flush(struct file *file, int fd) {
    long result = 0;
    if (file && file->operations && file->operations->flush) {
        lock_acquire(&file->lock);
        result = file->operations->flush(file, fd);
        lock_release(&file->lock);
    }
    file_release(file);
    return result;
}

static long forget(int fd) {
    return flush(descriptor_remove(fd), fd);
}

static bool is_stored(int fd) {
    struct file *file = descriptor_file_inside(fd);
    bool found = file_is_stored(file);
    file_release(file);
    return found;
}

/* Waits until no thread is changing the stored file that `fd` may refer to, since closing it
 * drops the process's record locks. Returns a reference to that file, or NULL. */
static struct file *begin_closing(int fd) {
    descriptors_pin();
    struct file *file = is_stored(fd) ? descriptor_file(fd) : NULL;
    if (file)
        lock_acquire(file->operations->closing_lock(file));
    return file;
}

static void end_closing(struct file *file) {
    if (file)
        lock_release(file->operations->closing_lock(file));
    descriptors_unpin();
    if (file)
        file->operations->after_close(file);
    file_release(file);
}

/* No signal may keep the host's call from starting, since the table already shows it as done. */
SYSCALL_HANDLER(close) {
    int fd = (int)arguments[0];
    bool guarded = is_stored(fd), is_placeholder = !guarded && descriptor_is_served_inside(fd);
    struct file *file = guarded ? begin_closing(fd) : NULL;
    long flushed = forget(fd);
    long closed = host_call(__NR_close, fd);
    if (guarded)
        end_closing(file);
    return flushed || is_placeholder ? flushed : closed;
}

SYSCALL_HANDLER(close_range) {
    unsigned first = arguments[0], last = arguments[1], flags = arguments[2];
    if (first > last || flags & ~(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC))
        return -EINVAL;
    for (unsigned fd = first; fd <= last && fd < current_files()->descriptor_end; fd++) {
        if (flags & CLOSE_RANGE_CLOEXEC)
            descriptor_set_close_on_exec((int)fd, true);
        else if (is_stored((int)fd))
            sys_close((uint64_t[6]){fd});
        else
            forget((int)fd);
    }
    if (!current_files()->has_stored_files)
        return host_call(__NR_close_range, first, last, flags);
    descriptors_pin(); /* the runtime may have a descriptor of its own in the range */
    long result = host_call(__NR_close_range, first, last, flags);
    descriptors_unpin();
    return result;
}

void files_drop_close_on_exec(void) {
    for (int fd = 0; fd < (int)current_files()->descriptor_end; fd++) {
        if (descriptor_bits(fd) & CELL_CLOSE_ON_EXEC && descriptor_is_served_inside(fd))
            forget(fd);
        else if (descriptor_bits(fd) & CELL_CLOSE_ON_EXEC)
            descriptor_doubt(fd);
    }
    files_note_threads(false);
}

struct duplication {
    uint64_t number;
    const uint64_t *arguments;
    int wanted; /* the new descriptor, or the lowest that will do */
    bool is_exact, close_on_exec;
};

/* Few programs look at dup2's result. They would go on to write the file's content to what the
 * number meant before, so the host must not be able to make it fail. */
static void judge_failure(const struct file *file, const struct duplication *call) {
    bool matters = file_must_work(file) || (call->is_exact && file->operations);
    bool may_be_too_high = (unsigned)call->wanted >= USUAL_DESCRIPTOR_LIMIT &&
                           !(call->is_exact && descriptor_bits(call->wanted) & CELL_KNOWN_OPEN);
    if (matters && !may_be_too_high)
        abort_enclave("the host did not copy the descriptor of %s; raise `ulimit -n`", file->path);
}

static long copy_descriptor(const struct duplication *call) {
    int source = (int)call->arguments[0];
    struct file *file = descriptor_identity(source);
    if (!file)
        return -EBADF;
    long fd = host_call(call->number, source, call->arguments[1], call->arguments[2]);
    if (fd >= 0 && call->is_exact)
        return descriptor_install((int)fd, file, call->close_on_exec);
    if (fd >= 0)
        return descriptor_install_new((int)fd, call->wanted, file, call->close_on_exec);
    judge_failure(file, call);
    file_release(file);
    return fd;
}

static long duplicate(struct duplication call) {
    int source = (int)call.arguments[0];
    if (!current_files()->has_stored_files)
        return copy_descriptor(&call);
    bool suspends = call.is_exact && is_stored(source);
    if (suspends)
        host_writes_suspend(call.wanted);
    struct file *replaced = begin_closing(call.is_exact ? call.wanted : -1);
    long fd = OCALL_NOT_STARTED; /* if the source has become a stored one meanwhile */
    if (suspends || !call.is_exact || !is_stored(source))
        fd = copy_descriptor(&call);
    end_closing(replaced);
    if (suspends)
        host_writes_resume();
    return fd;
}

static long duplicate_onto(uint64_t number, const uint64_t arguments[6], bool close_on_exec) {
    int target = (int)arguments[1];
    flush(descriptor_file(target), target);
    return duplicate((struct duplication){number, arguments, target, true, close_on_exec});
}

SYSCALL_HANDLER(dup) {
    return duplicate((struct duplication){__NR_dup, .arguments = arguments});
}

SYSCALL_HANDLER(dup2) {
    int fd = (int)arguments[0];
    if (fd != (int)arguments[1])
        return duplicate_onto(__NR_dup2, arguments, false);
    return descriptor_is_served_inside(fd) ? fd : forward_syscall(__NR_dup2, arguments);
}

SYSCALL_HANDLER(dup3) {
    if ((int)arguments[0] == (int)arguments[1] || (int)arguments[2] & ~O_CLOEXEC)
        return -EINVAL;
    return duplicate_onto(__NR_dup3, arguments, arguments[2] & O_CLOEXEC);
}

/* The flag of a file that is served inside is the table's: the host's copy only frees the number.
 */
static long set_close_on_exec(uint64_t number, const uint64_t arguments[6], bool close_on_exec) {
    int fd = (int)arguments[0];
    if (descriptor_is_closed(fd))
        return -EBADF;
    long result = host_call(number, fd, arguments[1], arguments[2]);
    if (result < 0 && !descriptor_is_served_inside(fd))
        return result;
    descriptor_set_close_on_exec(fd, close_on_exec);
    return 0;
}

SYSCALL_HANDLER(fcntl) {
    int command = (int)arguments[1];
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return duplicate((struct duplication){__NR_fcntl, arguments, (int)arguments[2], false,
                                              command == F_DUPFD_CLOEXEC});
    if (command == F_SETFD)
        return set_close_on_exec(__NR_fcntl, arguments, arguments[2] & FD_CLOEXEC);
    return forward_syscall(__NR_fcntl, arguments);
}

SYSCALL_HANDLER(ioctl) {
    unsigned request = arguments[1];
    if (request == FIOCLEX || request == FIONCLEX)
        return set_close_on_exec(__NR_ioctl, arguments, request == FIOCLEX);
    return forward_syscall(__NR_ioctl, arguments);
}
