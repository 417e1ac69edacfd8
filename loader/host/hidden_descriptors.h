/* The loader's own descriptors, which the program must not notice. They have high numbers, out of
 * its way. Code names them by handles, since they move if the program wants their number for
 * dup2. */
#pragma once
#include "base/lock.h"

enum hidden_handle {
    HIDDEN_NONE,
    HIDDEN_LOADER,
    HIDDEN_IMAGE, /* only if it is not the loader's own file */
    HIDDEN_STORE,
    HIDDEN_STATS,
    HIDDEN_KEEPER,
    HIDDEN_FAMILY,
    HIDDEN_POSITIONS,
    HIDDEN_PIPES,
    HIDDEN_PIPE_WATCHER,
    HIDDEN_TEMPORARY,
    HIDDEN_FIRST_RESERVE, /* these hold numbers for a channel: see channel_reserve_descriptors */
    HIDDEN_LAST_RESERVE = HIDDEN_FIRST_RESERVE + 2,
    HIDDEN_DEVICE,
    HIDDEN_FIRST_CHANNEL, /* this and the rest are for the channels of fork and exec */
    HIDDEN_HANDLE_COUNT = 256
};

struct hidden_descriptors {
    struct lock lock;
    uint32_t lowest;                   /* no hidden descriptor is below it */
    uint32_t handle_end;               /* no handle from this one on is in use */
    uint32_t fds[HIDDEN_HANDLE_COUNT]; /* 0 if closed */
    struct lock in_use[HIDDEN_HANDLE_COUNT];
};

/* Moves `fd` high, close-on-exec. It is closed even on failure. */
long hidden_adopt(enum hidden_handle handle, int fd);
/* Holds a number under `handle`, if that is closed and the hard limit is not tight. */
void hidden_reserve(enum hidden_handle handle);
/* For a descriptor that is already high. */
void hidden_record(enum hidden_handle handle, int fd);

/* -1 if it is closed. With threads, the number holds only under hidden_lock. */
int hidden_descriptor(enum hidden_handle handle);
/* A system call with the descriptor as its first argument. It may block: only a move of this one
 * descriptor waits for it. */
long hidden_call(long number, enum hidden_handle handle, uint64_t second, uint64_t third,
                 uint64_t fourth);
/* For a new process's copy of the table, whose locks other threads may have held. */
void hidden_reset_locks(struct hidden_descriptors *hidden);
void hidden_close(enum hidden_handle handle);
void hidden_close_channels_but(enum hidden_handle kept);

/* HIDDEN_IMAGE, or the loader's own file if that is the image. */
int image_descriptor(void);

/* While it is held, no hidden descriptor moves, and no thread forks. The next three need it. */
void hidden_lock(void);
void hidden_unlock(void);

/* As hidden_adopt, under any free handle, which it returns. */
long hidden_adopt_channel(int fd);
/* If `fd` is hidden, moves it to another number. */
long hidden_move_aside(uint32_t fd);
/* The lowest hidden descriptor from `fd` on, or UINT32_MAX. */
uint32_t hidden_next(uint32_t fd);

bool is_hidden(uint32_t fd);

/* Runs `action`, and if descriptors have run out, runs it again under the hard limit. Hold the
 * lock, or another thread could take the raised limit for the program's. */
long with_spare_descriptors(long (*action)(void *), void *argument);
