/* All that a store asks of the host's file. */
#pragma once
#include "base/base.h"

/* The runtime's own record locks lie on the last bytes that a file can have. */
#define CHANGE_LOCK_BYTE INT64_MAX
#define MAPPING_LOCK_BYTE (INT64_MAX - 1)
#define WRITER_LOCK_BYTE (INT64_MAX - 2)
#define FIRST_RESERVED_BYTE WRITER_LOCK_BYTE

/* Ciphertext goes straight to and from the staging area, which saves the marshaller's copy. This
 * returns its host address or an errno, and the caller releases the area. */
long stored_read(int fd, size_t size, uint64_t offset);
long stored_write(int fd, uint64_t untrusted_buffer, size_t size, uint64_t offset);

/* For headers. A fetch is from the start, and leaves alone what lies past the file's end. */
long stored_fetch(int fd, void *buffer, size_t size);
long stored_put(int fd, const void *buffer, size_t size, uint64_t offset);

long stored_size(int fd);
long stored_truncate(int fd, uint64_t size);
void stored_punch(int fd, uint64_t start, uint64_t end);
long stored_sync(int fd, bool data_only);
/* Pages that failed to reach the disk stay in the cache, where they would pass a check. */
void stored_drop_cache(int fd);

long stored_lock(int fd, int command, short type, int64_t byte);
/* A writer's lock ends with its process, and so with a power cut. */
void stored_announce_writer(int fd);
bool stored_has_writer(int fd);
