/* Which calls a worker may run in place of the thread that made them. */
#include <asm/stat.h>
#include <asm/statfs.h>
#include <linux/fcntl.h>
#include <linux/kdev_t.h>
#include <linux/magic.h>
#include <linux/stat.h>

#include "host/exitless.h"
#include "host/temporary_folder.h"

#define REMEMBERED_DESCRIPTORS 4096
#define DEVICE_NULL MKDEV(1, 3)
#define DEVICE_ZERO MKDEV(1, 5)

enum descriptor_kind : uint8_t { UNKNOWN, NEVER_BLOCKS, BLOCKS_UNLESS_NONBLOCK, UNSUITABLE };
enum call_kind : uint8_t { NOT_OFFERED, TRANSFER, QUERY };

/* Each acts on the descriptor in its first argument. */
static const enum call_kind call_kinds[] = {
    [__NR_read] = TRANSFER,     [__NR_write] = TRANSFER,    [__NR_readv] = TRANSFER,
    [__NR_writev] = TRANSFER,   [__NR_pread64] = TRANSFER,  [__NR_pwrite64] = TRANSFER,
    [__NR_preadv] = TRANSFER,   [__NR_pwritev] = TRANSFER,  [__NR_sendto] = TRANSFER,
    [__NR_recvfrom] = TRANSFER, [__NR_lseek] = QUERY,       [__NR_fstat] = QUERY,
    [__NR_getsockname] = QUERY, [__NR_getpeername] = QUERY,
};

static enum descriptor_kind known_kinds[REMEMBERED_DESCRIPTORS];

void exitless_offer_calls(uint64_t *bitmap) {
    for (size_t number = 0; number < COUNT_OF(call_kinds); number++) {
        bitmap[number / WORD_BITS] |= (uint64_t)(call_kinds[number] != NOT_OFFERED)
                                      << (number % WORD_BITS);
    }
}

void exitless_forget_descriptor(uint32_t fd) {
    if (fd < REMEMBERED_DESCRIPTORS) {
        __atomic_store_n(&known_kinds[fd], UNKNOWN, __ATOMIC_RELAXED);
    }
}

void exitless_forget_descriptors(void) {
    memset(known_kinds, UNKNOWN, sizeof known_kinds);
}

static enum descriptor_kind find_kind(uint32_t fd) {
    struct stat status = {};
    if (is_hidden(fd) || host_syscall(__NR_fstat, fd, &status) < 0) {
        return UNKNOWN;
    }
    if (S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode)) {
        return BLOCKS_UNLESS_NONBLOCK;
    }
    if (S_ISCHR(status.st_mode)) {
        bool is_sink = status.st_rdev == DEVICE_NULL || status.st_rdev == DEVICE_ZERO;
        return is_sink ? NEVER_BLOCKS : UNSUITABLE;
    }
    if (!S_ISREG(status.st_mode)) {
        return UNSUITABLE;
    }
    /* Files such as those of /proc may wait for events, or act on the calling thread. Their file
     * systems have no blocks. */
    struct statfs system = {};
    host_syscall(__NR_fstatfs, fd, &system);
    return system.f_blocks != 0 || system.f_type == TMPFS_MAGIC ? NEVER_BLOCKS : UNSUITABLE;
}

static enum descriptor_kind kind_of(uint32_t fd) {
    if (fd >= REMEMBERED_DESCRIPTORS) {
        return find_kind(fd);
    }
    enum descriptor_kind kind = __atomic_load_n(&known_kinds[fd], __ATOMIC_RELAXED);
    if (kind == UNKNOWN) {
        kind = find_kind(fd);
        __atomic_store_n(&known_kinds[fd], kind, __ATOMIC_RELAXED);
    }
    return kind;
}

bool exitless_may_run(uint64_t number, uint32_t fd) {
    if (number >= COUNT_OF(call_kinds) || call_kinds[number] == NOT_OFFERED) {
        return false;
    }
    enum descriptor_kind kind = kind_of(fd);
    if (kind == BLOCKS_UNLESS_NONBLOCK && call_kinds[number] == TRANSFER) {
        /* Not remembered, since another process can change it. */
        long flags = host_syscall(__NR_fcntl, fd, F_GETFL);
        return flags >= 0 && (flags & O_NONBLOCK);
    }
    return kind == NEVER_BLOCKS || kind == BLOCKS_UNLESS_NONBLOCK;
}

long exitless_run_call(uint64_t number, const uint64_t arguments[6]) {
    /* A socket's name may lie in a temporary directory, or be closed to the caller by Landlock. */
    bool has_name = number == __NR_getsockname || number == __NR_getpeername ||
                    (number == __NR_sendto && arguments[4]);
    bool needs_caller = has_name && (temporary_names.outer || current_process()->uses_landlock);
    if (!exitless_may_run(number, arguments[0]) || needs_caller) {
        return OCALL_NOT_STARTED;
    }
    long result = host_syscall((long)number, arguments[0], arguments[1], arguments[2], arguments[3],
                               arguments[4], arguments[5]);
    /* These two errors come with a signal, which must reach the calling thread. So hand the call
     * back: it fails there in the same way. */
    return result == -EPIPE || result == -EFBIG ? OCALL_NOT_STARTED : result;
}
