/* fcntl and ioctl on a descriptor that is served inside. */
#include <asm/ioctls.h>
#include <linux/fs.h>

#include "files/calls.h"
#include "marshal/program_memory.h"

#define CHANGEABLE_FLAGS (O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME)
#define FLAGS_OF_OPEN_ALONE (O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC)

static long status_flags(struct file *file) {
    position_refresh(file);
    return (file->flags & ~FLAGS_OF_OPEN_ALONE) | (file->flags & O_PATH ? 0 : O_LARGEFILE);
}

static long set_status_flags(struct file *file, int changed, int flags) {
    position_acquire(file);
    file->flags = (file->flags & ~changed) | (flags & changed);
    position_release(file);
    return 0;
}

/* Processes take turns with a file by its locks, so that is where a mapping's copy must be true. */
long file_lock_call(struct file *file, uint64_t number, const uint64_t arguments[6]) {
    if (file_is_stored(file))
        encrypted_meet_others(file, (int)arguments[0]);
    long result =
        forward_syscall_with(number, arguments, FORWARD_UNHOOKED | FORWARD_RUNTIME_POINTERS);
    if (file_is_stored(file))
        encrypted_meet_others(file, (int)arguments[0]);
    return result;
}

static long lock_range(struct file *file, int fd, int command, uint64_t address) {
    struct flock asked, sent;
    if (copy_from_program(&asked, address, sizeof asked) < 0)
        return -EFAULT;
    sent = asked;
    if (asked.l_whence == SEEK_CUR) { /* the host does not know the position */
        sent.l_whence = SEEK_SET;
        if (__builtin_add_overflow(asked.l_start, position_refresh(file), &sent.l_start))
            return -EOVERFLOW;
    }
    lock_acquire(&file->lock);
    long result = file->operations->lock ? file->operations->lock(file, fd, command, &sent) : 0;
    lock_release(&file->lock);
    uint64_t arguments[6] = {fd, command, (uint64_t)&sent};
    if (result == 0)
        result = file_lock_call(file, __NR_fcntl, arguments);
    if (result < 0 || (command != F_GETLK && command != F_OFD_GETLK))
        return result;
    uint64_t range_end = file->operations->lock_range_end;
    if (range_end && (uint64_t)sent.l_start + sent.l_len == range_end)
        sent.l_len = 0; /* the holder asked for all up to the end */
    /* Without a conflict, only the type changes. */
    asked.l_type = F_UNLCK;
    return copy_to_program(address, sent.l_type == F_UNLCK ? &asked : &sent, sizeof sent);
}

long file_fcntl_call(struct file *file, int fd, const uint64_t arguments[6]) {
    int command = (int)arguments[1];
    switch (command) {
    case F_GETFL:
        return status_flags(file);
    case F_SETFL:
        return set_status_flags(file, CHANGEABLE_FLAGS, (int)arguments[2]);
    case F_GETFD:
        return descriptor_bits(fd) & CELL_CLOSE_ON_EXEC ? FD_CLOEXEC : 0;
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return lock_range(file, fd, command, arguments[2]);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
        return -EBADF;
    case F_ADD_SEALS:
        return file->operations->seals ? file->operations->add_seals(file, arguments[2]) : -EINVAL;
    case F_GET_SEALS:
        return file->operations->seals ? (long)file->operations->seals(file) : -EINVAL;
    default: /* owners, signals, leases and hints, which carry no content */
        return forward_unhooked(__NR_fcntl, arguments);
    }
}

long file_ioctl_call(struct file *file, int fd, const uint64_t arguments[6]) {
    unsigned request = arguments[1];
    if (fd != (int)arguments[0])
        return -EXDEV; /* the source of a clone */
    if (request == FIONBIO) {
        int is_on;
        return copy_from_program(&is_on, arguments[2], sizeof is_on)
                   ?: set_status_flags(file, O_NONBLOCK, is_on ? O_NONBLOCK : 0);
    }
    if (file->operations->ioctl)
        return file->operations->ioctl(file, arguments);
    struct stat status;
    if (request != FIONREAD || file_stat(file, fd, &status) < 0 || !S_ISREG(status.st_mode))
        return -ENOTTY;
    int unread = (int)(status.st_size - position_refresh(file));
    return copy_to_program(arguments[2], &unread, sizeof unread);
}
