#include "serve/descriptor_guards.h"

#include <asm/statfs.h>
#include <linux/close_range.h>
#include <linux/fcntl.h>
#include <linux/magic.h>
#include <linux/resource.h>

#include "base/folders.h"
#include "host/hidden_descriptors.h"
#include "serve/process/mailboxes.h"
#include "serve/process/positions.h"

#define DT_DIR 4
#define LISTING_SIZE 2048
/* Without /proc, an exec tries every descriptor below this. */
#define SEARCH_LIMIT 0x10000

long guard_descriptor([[maybe_unused]] long number, const uint64_t *arguments) {
    return is_hidden(arguments[0]) ? -EBADF : GUARD_PROCEED;
}

/* The loader raises the limit on descriptors for a moment, under this lock. */
long guard_limit(long number, const uint64_t *arguments) {
    hidden_lock();
    long result = host_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3]);
    hidden_unlock();
    return result;
}

long guard_duplicate_onto(long number, const uint64_t *arguments) {
    uint32_t source = arguments[0];
    uint32_t target = arguments[1];
    if (is_hidden(source)) {
        return number == __NR_dup3 && source == target ? -EINVAL : -EBADF;
    }
    if (!is_hidden(target)) {
        return GUARD_PROCEED;
    }
    hidden_lock();
    long result = hidden_move_aside(target);
    positions_claim();
    mailbox_keep(current_process());
    if (result >= 0) {
        result = host_syscall(number, source, target, arguments[2]);
    }
    hidden_unlock();
    return result;
}

long guard_close_range(long number, const uint64_t *arguments) {
    uint64_t first = (uint32_t)arguments[0];
    uint64_t last = (uint32_t)arguments[1];
    uint32_t flags = arguments[2];
    if (first > last || (flags & ~CLOSE_RANGE_UNSHARE)) {
        return GUARD_PROCEED; /* an error, or CLOSE_RANGE_CLOEXEC, which closes nothing */
    }
    long result = 0;
    hidden_lock();
    while (first <= last && result == 0) {
        uint64_t hidden = hidden_next(first);
        if (hidden > first) {
            result = host_syscall(number, first, MIN(hidden - 1, last), flags);
        }
        first = hidden + 1;
    }
    hidden_unlock();
    return result;
}

/* Whether the entry is a hidden descriptor's, in /proc/PID/fd or the like. In /proc, only
 * descriptors, processes and threads have numbers for names, and the last two are directories. */
static bool lists_hidden_descriptor(long number, int directory,
                                    const struct directory_entry *entry) {
    bool is_old = number == __NR_getdents;
    const char *name = is_old ? (const char *)&entry->type : entry->name;
    uint8_t type = is_old ? ((const uint8_t *)entry)[entry->size - 1] : entry->type;
    uint64_t fd;
    struct statfs system = {};
    return type != DT_DIR && parse_number(name, &fd) && fd < UINT32_MAX && is_hidden(fd) &&
           host_syscall(__NR_fstatfs, directory, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

long guard_listing(long number, const uint64_t *arguments) {
    int directory = (int)arguments[0];
    uint8_t *records = (uint8_t *)arguments[1];
    if (is_hidden(directory)) {
        return -EBADF;
    }
    long kept = 0;
    while (kept == 0) {
        long size = host_syscall(number, directory, records, arguments[2]);
        if (size <= 0) {
            return size;
        }
        for (long offset = 0; offset < size;) {
            const struct directory_entry *entry = (const void *)(records + offset);
            uint16_t entry_size = entry->size;
            if (!lists_hidden_descriptor(number, directory, entry)) {
                if (kept != offset) {
                    memmove(records + kept, entry, entry_size);
                }
                kept += entry_size;
            }
            offset += entry_size;
        }
    }
    return kept;
}

static void close_if_marked(uint64_t fd) {
    if (!is_hidden(fd) && host_syscall(__NR_fcntl, fd, F_GETFD) == FD_CLOEXEC) {
        host_syscall(__NR_close, fd);
    }
}

static bool close_listed_descriptors(void) {
    long directory = host_syscall(__NR_open, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY);
    if (directory < 0) {
        return false;
    }
    alignas(struct directory_entry) uint8_t records[LISTING_SIZE] = {};
    long size;
    while ((size = host_syscall(__NR_getdents64, directory, records, sizeof records)) > 0) {
        for (long offset = 0; offset < size;) {
            const struct directory_entry *entry = (const void *)(records + offset);
            uint64_t fd;
            if (parse_number(entry->name, &fd)) {
                close_if_marked(fd);
            }
            offset += entry->size;
        }
    }
    host_syscall(__NR_close, directory);
    return size == 0;
}

void close_descriptors_for_exec(void) {
    if (close_listed_descriptors()) {
        return;
    }
    struct rlimit64 limit = {};
    host_syscall(__NR_getrlimit, RLIMIT_NOFILE, &limit);
    for (uint64_t fd = 0; fd < MAX(limit.rlim_cur, MIN(limit.rlim_max, SEARCH_LIMIT)); fd++) {
        close_if_marked(fd);
    }
}
