#include "host/hidden_descriptors.h"

#include <linux/fcntl.h>
#include <linux/resource.h>

#include "host/thread.h"

/* Higher numbers would make the kernel's table, which every fork copies, larger. */
#define USUAL_CEILING 1024
#define ROOM_BELOW_CEILING 16
#define ROOM_GROWTH 4
#define FIRST_AFTER_STANDARD_STREAMS 3

static struct hidden_descriptors *table(void) {
    return &current_process()->hidden;
}

void hidden_lock(void) {
    lock_acquire(&table()->lock);
}

void hidden_unlock(void) {
    lock_release(&table()->lock);
}

long with_spare_descriptors(long (*action)(void *), void *argument) {
    long result = action(argument);
    struct rlimit64 limit = {};
    if (result != -EMFILE || host_syscall(__NR_getrlimit, RLIMIT_NOFILE, &limit) < 0) {
        return result;
    }
    host_syscall(__NR_setrlimit, RLIMIT_NOFILE,
                 &((struct rlimit64){limit.rlim_max, limit.rlim_max}));
    result = action(argument);
    host_syscall(__NR_setrlimit, RLIMIT_NOFILE, &limit);
    return result;
}

static long duplicate_above_limit(int fd, const struct rlimit64 *limit) {
    if (limit->rlim_cur >= limit->rlim_max) {
        return -EMFILE;
    }
    struct rlimit64 raised = {limit->rlim_max, limit->rlim_max};
    host_syscall(__NR_setrlimit, RLIMIT_NOFILE, &raised);
    uint64_t lowest = MAX(limit->rlim_cur, MIN(USUAL_CEILING, limit->rlim_max) / 2);
    long result = host_syscall(__NR_fcntl, fd, F_DUPFD_CLOEXEC, lowest);
    host_syscall(__NR_setrlimit, RLIMIT_NOFILE, limit);
    return result;
}

/* Takes one of the last few numbers below the ceiling, or failing that any. */
static long duplicate_below_limit(int fd, const struct rlimit64 *limit) {
    long ceiling = (long)MIN(limit->rlim_cur, USUAL_CEILING);
    long result = -EMFILE;
    for (long room = ROOM_BELOW_CEILING; result < 0 && room <= USUAL_CEILING; room *= ROOM_GROWTH) {
        long lowest = MAX(ceiling - room, FIRST_AFTER_STANDARD_STREAMS);
        result = host_syscall(__NR_fcntl, fd, F_DUPFD_CLOEXEC, lowest);
    }
    return result;
}

/* The best place is above the soft limit, where the program cannot have a descriptor of its own.
 * Getting there means raising the limit for a moment, which other threads could see. So a channel,
 * which every fork makes, goes there only as the last resort. */
static long duplicate_high(enum hidden_handle handle, int fd) {
    struct rlimit64 limit = {};
    host_syscall(__NR_getrlimit, RLIMIT_NOFILE, &limit);
    bool prefers_above = limit.rlim_cur <= USUAL_CEILING && handle < HIDDEN_FIRST_CHANNEL;
    long result = prefers_above ? duplicate_above_limit(fd, &limit) : -EMFILE;
    result = result < 0 ? duplicate_below_limit(fd, &limit) : result;
    result = result < 0 ? duplicate_above_limit(fd, &limit) : result;
    return result < 0 ? -EMFILE : result;
}

void hidden_record(enum hidden_handle handle, int fd) {
    struct hidden_descriptors *hidden = table();
    hidden->lowest = hidden->lowest ? MIN(hidden->lowest, (uint32_t)fd) : (uint32_t)fd;
    hidden->handle_end = MAX(hidden->handle_end, handle + 1);
    hidden->fds[handle] = fd;
}

static long move_high(enum hidden_handle handle, int fd) {
    long high = duplicate_high(handle, fd);
    if (high < 0) {
        return high;
    }
    lock_acquire(&table()->in_use[handle]);
    hidden_record(handle, (int)high);
    lock_release(&table()->in_use[handle]);
    host_syscall(__NR_close, fd);
    return handle;
}

static long adopt(enum hidden_handle handle, int fd) {
    long result = handle < HIDDEN_HANDLE_COUNT ? move_high(handle, fd) : -EAGAIN;
    if (result < 0) {
        host_syscall(__NR_close, fd);
    }
    return result;
}

long hidden_adopt(enum hidden_handle handle, int fd) {
    hidden_lock();
    long result = adopt(handle, fd);
    hidden_unlock();
    return result;
}

void hidden_reserve(enum hidden_handle handle) {
    struct rlimit64 limit = {};
    hidden_lock();
    if (!table()->fds[handle] && host_syscall(__NR_getrlimit, RLIMIT_NOFILE, &limit) == 0 &&
        limit.rlim_max >= USUAL_CEILING) {
        long fd = duplicate_high(handle, hidden_descriptor(HIDDEN_LOADER));
        if (fd >= 0) {
            hidden_record(handle, (int)fd);
        }
    }
    hidden_unlock();
}

long hidden_adopt_channel(int fd) {
    enum hidden_handle handle = HIDDEN_FIRST_CHANNEL;
    while (handle < HIDDEN_HANDLE_COUNT && table()->fds[handle]) {
        handle++;
    }
    return adopt(handle, fd);
}

int hidden_descriptor(enum hidden_handle handle) {
    uint32_t fd = __atomic_load_n(&table()->fds[handle], __ATOMIC_RELAXED);
    return fd ? (int)fd : -1;
}

long hidden_call(long number, enum hidden_handle handle, uint64_t second, uint64_t third,
                 uint64_t fourth) {
    lock_acquire(&table()->in_use[handle]);
    long result = host_syscall(number, hidden_descriptor(handle), second, third, fourth);
    lock_release(&table()->in_use[handle]);
    return result;
}

void hidden_reset_locks(struct hidden_descriptors *hidden) {
    hidden->lock = (struct lock){};
    memset(hidden->in_use, 0, sizeof hidden->in_use);
}

int image_descriptor(void) {
    int fd = hidden_descriptor(HIDDEN_IMAGE);
    return fd >= 0 ? fd : hidden_descriptor(HIDDEN_LOADER);
}

void hidden_close(enum hidden_handle handle) {
    hidden_lock();
    uint32_t fd = table()->fds[handle];
    if (fd) {
        table()->fds[handle] = 0;
        host_syscall(__NR_close, fd);
    }
    hidden_unlock();
}

void hidden_close_channels_but(enum hidden_handle kept) {
    for (enum hidden_handle handle = HIDDEN_FIRST_CHANNEL; handle < table()->handle_end; handle++) {
        if (handle != kept) {
            hidden_close(handle);
        }
    }
}

static enum hidden_handle handle_of(uint32_t fd) {
    const struct hidden_descriptors *hidden = table();
    if (fd < hidden->lowest || fd == 0) {
        return HIDDEN_NONE;
    }
    for (enum hidden_handle handle = HIDDEN_LOADER; handle < hidden->handle_end; handle++) {
        if (hidden->fds[handle] == fd) {
            return handle;
        }
    }
    return HIDDEN_NONE;
}

bool is_hidden(uint32_t fd) {
    return handle_of(fd) != HIDDEN_NONE;
}

long hidden_move_aside(uint32_t fd) {
    enum hidden_handle handle = handle_of(fd);
    return handle == HIDDEN_NONE ? 0 : move_high(handle, (int)fd);
}

uint32_t hidden_next(uint32_t fd) {
    const struct hidden_descriptors *hidden = table();
    uint32_t next = UINT32_MAX;
    for (size_t handle = HIDDEN_LOADER; handle < hidden->handle_end; handle++) {
        if (hidden->fds[handle] && hidden->fds[handle] >= fd) {
            next = MIN(next, hidden->fds[handle]);
        }
    }
    return next;
}
