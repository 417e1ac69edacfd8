/* The family shares one memory file, with an entry and two queues for each sealed pipe. No process
 * waits for another here, since any can be stopped or killed at any point.
 *
 * Only the kernel knows when the last descriptor of a pipe is gone, as some may be on their way
 * through a socket. So the family also shares an epoll that watches every end. It forgets an end
 * with its last descriptor, and reports every pipe that is left: one that cannot be written to can
 * be read from, or has lost an end. */
#include "serve/pipes/table.h"

#include <asm/stat.h>
#include <linux/eventpoll.h>
#include <linux/fcntl.h>
#include <linux/stat.h>

#include "serve/pipes/relay.h"
#include "serve/process/family_lock.h"
#include "serve/process/family_memory.h"

#define MOST_PIPES 0x4000
#define FEWEST_PIPES 16
/* Address space, of which a queue uses what it holds. 64 KiB in single bytes take 4 MiB. */
#define LARGEST_ROOM 0x2000000ULL
#define AMPLE_ROOM                                                                                 \
    0x80000 /* a limit on file sizes shrinks the rooms to this, then their number                  \
             */
#define SMALLEST_ROOM (2 * PAGE_SIZE)
#define HINT_COUNT 1021
#define FIRST_COLLECTION 64
#define MOST_EVENTS (8 * MOST_PIPES)

enum { FREE, CHANGING, LIVE, STATE_MASK, ONE_USE };

static struct pipes {
    uint32_t count, end; /* as many as the file has room for; none from `end` on has been used */
    uint32_t next_to_try, next_collection;
    uint64_t rooms, room_size;  /* from the file's start */
    uint16_t hints[HINT_COUNT]; /* by inode: where it was last found */
    struct relay relay;
    struct sealed_pipe all[];
} *family; /* NULL if it could not be made */

bool pipes_are_sealed;

static size_t table_size(size_t count) {
    return round_up(sizeof *family + count * sizeof *family->all, PAGE_SIZE);
}

static size_t file_size(size_t count, size_t room_size) {
    return table_size(count) + 2 * count * room_size;
}

void pipes_map(void) {
    pipes_are_sealed = true;
    family = family_memory_map(HIDDEN_PIPES, file_size(MOST_PIPES, LARGEST_ROOM));
    if (family) {
        relay_start(&family->relay, !family->count);
    }
}

void pipes_create(void) {
    long watcher = host_syscall(__NR_epoll_create1, O_CLOEXEC);
    size_t size = 0;
    if (watcher >= 0 && hidden_adopt(HIDDEN_PIPE_WATCHER, (int)watcher) >= 0) {
        size = family_memory_create(HIDDEN_PIPES, file_size(1, SMALLEST_ROOM),
                                    file_size(MOST_PIPES, LARGEST_ROOM));
    }
    pipes_map();
    if (!family) {
        return;
    }
    uint32_t count = MIN(MAX(size / (2 * AMPLE_ROOM), FEWEST_PIPES), MOST_PIPES);
    while (file_size(count, SMALLEST_ROOM) > size) {
        count--;
    }
    family->count = count;
    family->rooms = table_size(count);
    family->room_size = round_down((size - family->rooms) / (2 * count), PAGE_SIZE);
    family->next_collection = FIRST_COLLECTION;
}

struct queue_view pipe_queue(struct sealed_end end, bool writes) {
    unsigned side = end.pipe->type ? end.side ^ writes : 0;
    size_t index = 2 * (end.pipe - family->all) + side;
    return (struct queue_view){&end.pipe->sides[side].incoming,
                               (uint8_t *)family + family->rooms + index * family->room_size,
                               family->room_size};
}

static uint64_t stamp_of(const struct sealed_pipe *pipe) {
    return __atomic_load_n(&pipe->stamp, __ATOMIC_SEQ_CST);
}

static bool begin_change(struct sealed_pipe *pipe, uint64_t stamp) {
    return __atomic_compare_exchange_n(&pipe->stamp, &stamp, (stamp & ~STATE_MASK) | CHANGING,
                                       false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void end_change(struct sealed_pipe *pipe, uint64_t state) {
    __atomic_add_fetch(&pipe->stamp, ONE_USE + state - CHANGING, __ATOMIC_SEQ_CST);
}

void pipe_note_use(struct sealed_pipe *pipe) {
    __atomic_add_fetch(&pipe->stamp, ONE_USE, __ATOMIC_SEQ_CST);
}

static void free_entry(struct sealed_pipe *pipe) {
    for (unsigned side = 0; side < COUNT_OF(pipe->sides); side++) {
        pipe->sides[side].inode = pipe->sides[side].low_water = 0;
        pipe->sides[side].name = (struct pipe_name){};
        if (side == 0 || pipe->type) {
            queue_reset(pipe_queue((struct sealed_end){pipe, side}, false));
        }
    }
    end_change(pipe, FREE);
}

/* Clears the stamp of each pipe that the kernel still has. It asks twice, since an end that closes
 * during one round may make the other ready only after its turn. */
static bool cross_out_living(uint64_t *stamps, uint32_t end, struct epoll_event *events) {
    for (int round = 0; round < 2; round++) {
        long count =
            hidden_call(__NR_epoll_wait, HIDDEN_PIPE_WATCHER, (uint64_t)events, MOST_EVENTS, 0);
        if (count < 0 || count == MOST_EVENTS) {
            return false;
        }
        for (long i = 0; i < count; i++) {
            stamps[MIN(events[i].data, end)] = 0;
        }
    }
    return true;
}

/* A pipe that is used meanwhile can be missed by the kernel's report, so it is kept. */
static void collect(void) {
    const struct untrusted_thread *shared = current_thread()->shared;
    uint64_t *stamps = (uint64_t *)(shared->staging + shared->staging_used);
    uint32_t end = family->end;
    for (uint32_t i = 0; i < end; i++) {
        const struct sealed_pipe *pipe = &family->all[i];
        stamps[i] = stamp_of(pipe);
        if (family_lock_is_held(&pipe->sides[0].incoming.lock) ||
            family_lock_is_held(&pipe->sides[1].incoming.lock)) {
            stamps[i] = 0;
        }
    }
    if (!cross_out_living(stamps, end, (struct epoll_event *)(stamps + end + 1))) {
        return;
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < end; i++) {
        if ((stamps[i] & STATE_MASK) == LIVE && begin_change(&family->all[i], stamps[i])) {
            free_entry(&family->all[i]);
        }
        kept += (stamp_of(&family->all[i]) & STATE_MASK) != FREE;
    }
    family->next_collection = MAX(2 * kept, FIRST_COLLECTION);
    family->next_to_try = 0;
}

static struct sealed_pipe *take_entry_below(uint32_t limit) {
    for (uint32_t index = family->next_to_try; index < limit; index++) {
        uint64_t stamp = stamp_of(&family->all[index]);
        if ((stamp & STATE_MASK) == FREE && begin_change(&family->all[index], stamp)) {
            __atomic_fetch_max(&family->end, index + 1, __ATOMIC_SEQ_CST);
            family->next_to_try = index + 1;
            return &family->all[index];
        }
    }
    return NULL;
}

static struct sealed_pipe *take_entry(void) {
    struct sealed_pipe *pipe = take_entry_below(MIN(family->next_collection, family->count));
    if (!pipe) {
        collect();
        family->next_to_try = 0;
    }
    return pipe ?: take_entry_below(family->count);
}

static struct sealed_end match(uint32_t index, const struct stat *status) {
    struct sealed_pipe *pipe = &family->all[index];
    for (unsigned side = 0; side < COUNT_OF(pipe->sides); side++) {
        if (pipe->sides[side].inode == status->st_ino && pipe->device == status->st_dev) {
            return (struct sealed_end){pipe, side};
        }
    }
    return (struct sealed_end){};
}

static struct sealed_end find_inode(const struct stat *status) {
    uint16_t *hint = &family->hints[status->st_ino % HINT_COUNT];
    struct sealed_end end = match(*hint, status);
    for (uint32_t index = 0; !end.pipe && index < family->end; index++) {
        end = match(index, status);
        if (end.pipe) {
            *hint = index;
        }
    }
    return end;
}

struct sealed_end pipe_find(int fd) {
    struct stat status = {};
    if (!family || host_syscall(__NR_fstat, fd, &status) < 0 ||
        !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
        return (struct sealed_end){};
    }
    return find_inode(&status);
}

long pipe_watch(struct sealed_pipe *pipe, int fd) {
    struct epoll_event event = {EPOLLIN | EPOLLOUT, pipe - family->all};
    long result =
        hidden_call(__NR_epoll_ctl, HIDDEN_PIPE_WATCHER, EPOLL_CTL_ADD, fd, (uint64_t)&event);
    pipe_note_use(pipe);
    return result;
}

static void note_inode(struct sealed_pipe *pipe, unsigned side, int fd) {
    struct stat status = {};
    host_syscall(__NR_fstat, fd, &status);
    struct sealed_end old = find_inode(&status); /* the kernel's numbers wrap round */
    if (old.pipe) {
        old.pipe->sides[old.side].inode = 0;
    }
    pipe->device = status.st_dev;
    pipe->sides[side].inode = status.st_ino;
}

long pipe_enter(const int ends[2], uint32_t type) {
    struct sealed_pipe *pipe = family ? take_entry() : NULL;
    if (!pipe) {
        uint32_t count = family ? family->count : 0;
        message("cannot make a pipe, since the program's processes have room for only %u encrypted "
                "pipes and socket pairs; %s",
                count, count < MOST_PIPES ? "raise `ulimit -H -f`" : "close some");
        return -ENFILE;
    }
    pipe->type = type;
    for (unsigned side = 0; side < (type ? 2 : 1); side++) {
        note_inode(pipe, side, ends[side]);
    }
    long error = pipe_watch(pipe, ends[0]) ?: pipe_watch(pipe, ends[1]);
    end_change(pipe, LIVE);
    if (error) {
        message("cannot make a pipe: %s; raise fs.epoll.max_user_watches", error_text(error));
    }
    return error ? -ENFILE : 0;
}
