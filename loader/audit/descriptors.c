#include "audit/descriptors.h"

#include <linux/close_range.h>
#include <linux/fcntl.h>

#include "audit/advice.h"
#include "serve/descriptor_guards.h"
#include "serve/pipes/guards.h"

#define DESCRIPTOR_LIMIT 0x100000

static struct description *table[DESCRIPTOR_LIMIT];
static uint32_t table_end;

struct description *description_of(uint64_t fd) {
    static struct description closed;
    return ((uint32_t)fd < table_end ? table[(uint32_t)fd] : NULL) ?: &closed;
}

static void forget(uint32_t fd) {
    struct description *description = table[fd];
    table[fd] = NULL;
    if (!description || --description->references) {
        return;
    }
    for (struct registration *each = description->registrations, *next; each; each = next) {
        next = each->next;
        heap_release(each);
    }
    if (description->traced) {
        trace_close(description->traced);
    }
    if (description->kind == LISTENER) {
        trace_close_listener();
    }
    heap_release(description->listing.room);
    heap_release(description);
}

long descriptor_share(long fd, struct description *description) {
    if (fd >= DESCRIPTOR_LIMIT) {
        host_syscall(__NR_close, fd);
        return refuse(-EMFILE, "a descriptor above 1,048,575");
    }
    if (fd >= 0) {
        description->references++;
        forget(fd);
        table[fd] = description;
        table_end = MAX(table_end, fd + 1);
    }
    return fd;
}

long descriptor_add(long fd, enum descriptor_kind kind, bool is_nonblocking) {
    if (fd < 0) {
        return fd;
    }
    struct description *description = heap_allocate(sizeof *description);
    description->kind = kind;
    description->is_nonblocking = is_nonblocking;
    return descriptor_share(fd, description);
}

static void announce_closing(uint64_t fd) {
    if (description_of(fd)->kind == CONNECTION || description_of(fd)->kind == LISTENER) {
        announce_change();
    }
}

static long close_one(uint32_t fd) {
    if (description_of(fd)->kind == CLOSED) {
        return -EBADF;
    }
    announce_closing(fd);
    forget(fd);
    host_syscall(__NR_close, fd);
    return 0;
}

CALL(close) {
    return close_one(call->arguments[0]);
}

CALL(close_range) {
    uint32_t first = call->arguments[0], last = call->arguments[1];
    for (uint32_t fd = first; fd <= last && fd < table_end; fd++) {
        if (!(call->arguments[2] & CLOSE_RANGE_CLOEXEC)) {
            close_one(fd);
        } else if (table[fd]) {
            host_syscall(__NR_fcntl, fd, F_SETFD, FD_CLOEXEC);
        }
    }
    return first > last ? -EINVAL : 0;
}

/* dup, dup2, dup3 and their kin in fcntl. */
CALL(duplicate) {
    struct description *description = description_of(call->arguments[0]);
    if (description->kind == CLOSED) {
        return -EBADF;
    }
    bool has_target = call->number == __NR_dup2 || call->number == __NR_dup3;
    if (has_target) {
        announce_closing(call->arguments[1]);
    }
    long fd =
        has_target ? guard_duplicate_onto((long)call->number, call->arguments) : GUARD_PROCEED;
    return descriptor_share(fd == GUARD_PROCEED ? run_for_real(call) : fd, description);
}

/* eventfd, pipe, socketpair, and the later forms of them. */
CALL(create_inner) {
    bool has_flags = call->number != __NR_eventfd && call->number != __NR_pipe;
    bool is_nonblocking = has_flags && call->arguments[1] & O_NONBLOCK;
    long result =
        pipes_before_call(call->thread) ?: pipes_after_call(call->thread, run_for_real(call));
    if (result < 0 || call->number == __NR_eventfd || call->number == __NR_eventfd2) {
        return descriptor_add(result, INNER, is_nonblocking);
    }
    const int *ends = (const int *)call->arguments[call->number == __NR_socketpair ? 3 : 0];
    descriptor_add(ends[0], INNER, is_nonblocking);
    descriptor_add(ends[1], INNER, is_nonblocking);
    return 0;
}
