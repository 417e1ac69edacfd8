/* Calls on files. They really run in both modes, a replay's in its scratch copy. The advice has
 * their results too, but only to be compared. */
#pragma once
#include "audit/transfer.h"

#define SEEK_FROM_START 0
#define SEEK_FROM_HERE 1
#define SEEK_FROM_END 2

/* Whether a replay has that place too. All others seem not to exist. */
bool is_mirrored(const char *path);
/* Ends the replay unless the recorder had the same result. `path` may be NULL. */
long same_in_both(uint64_t number, const char *path, long result);

long move_on_file(const struct transfer *transfer);

/* open, openat and creat. */
CALL(open);
/* Any other call that names a path, and looks at no more than whether it exists or where it leads.
 */
CALL(on_path);
/* A change of owner or times, which a replay leaves out, since the advice gives those. */
CALL(on_attributes);
CALL(on_file);
CALL(sync);
/* flock, and fcntl's locks. */
CALL(lock);
/* mmap, mremap and munmap, of the runtime's private views of files. */
CALL(view);
