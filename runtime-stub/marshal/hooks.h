/* What the marshaller needs from the layers above it. */
#pragma once
#include "abi/boundary.h"
#include "crypto/crypto.h"
#include "marshal/subjects.h"
#include "state/lock.h"

/* files/ sees each descriptor and path before a call leaves. A hook that returns true has answered
 * the call, in *result. */
bool files_intercept_descriptor(uint64_t number, const uint64_t arguments[6], int fd,
                                enum descriptor_use use, long *result);
bool files_intercept_paths(uint64_t number, const uint64_t arguments[6], struct path_subject *paths,
                           size_t count, long *result);

/* Ends the enclave if the descriptor cannot be the first free one from `lowest` on. */
void files_note_new_descriptor(int fd, int lowest, bool may_close_on_exec);

enum { RECORD_KEY, READERS_KEY, WRITERS_KEY, FINGERPRINT, PIPE_KEY_COUNT };

/* One end of a sealed pipe. Each array has an element for reading, and then one for writing. */
struct pipe_end {
    struct file *file; /* which owns it */
    struct pipe_name name;
    uint8_t keys[2][PIPE_KEY_COUNT][AES_KEY_SIZE];
    struct lock lock;              /* held over one piece */
    struct pipe_cursor cursors[2]; /* the furthest that this process knows of */
};

/* The end that a descriptor stands for, or NULL. Release its `file` afterwards. */
struct pipe_end *files_hold_pipe(int fd);
void file_release(struct file *file);
/* For each descriptor that goes over a socket. Returns a sealed pipe's secret fingerprint, or 0. */
uint64_t files_pass_pipe(int fd, bool arrives);

/* memory/ is asked where the page map lacks a page of a buffer. Returns how many of the bytes allow
 * the access, and commits their pages if asked. It takes the address space's lock. */
size_t memory_reach_range(uint64_t address, size_t size, int access, bool commit);
