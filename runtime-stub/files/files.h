/* What the rest of the runtime needs from descriptors and paths. */
#pragma once
#include <linux/limits.h>

#include "abi/manifest.h"
#include "base/base.h"

/* A process's descriptor table, working directory and root. */
struct files;

/* Once, at the first start. The directory is the host's claim, and may be empty. */
struct files *files_create(const char *working_directory);

/* After files_create. Bit i is the host's claim that descriptor i, from 0 to 2, is open. */
void files_note_standard_streams(uint64_t open_streams);

/* True before a second thread starts, and false once a process is sure to have only one. */
void files_note_threads(bool has_threads);

/* For a vfork child: a table of its own, with the same open files. NULL if memory has run out.
 * A fork child needs no call, since all of this lives in the arena. */
struct files *files_copy(void);
/* Only for such a copy. */
void files_destroy(struct files *files);

/* Before a new enclave gets all that is open: shares the positions. False, with a report, if there
 * is anything that the two cannot share. */
bool files_prepare_copy(bool is_for_exec);

enum sync_reason {
    SYNC_ALL,     /* fsync */
    SYNC_DATA,    /* fdatasync */
    SYNC_CHANGES, /* this and the rest do nothing for a file that has none */
    SYNC_LEAVING, /* an exit or an exec; this and the next also free space */
    SYNC_CLOSING  /* only if it is the last descriptor that can write */
};

/* Syncs the stored files that this process has changed. */
void files_sync(enum sync_reason reason);

/* At an exec in place: forgets what is close-on-exec. The host must close those afterwards. */
void files_drop_close_on_exec(void);

/* Finds a program or its interpreter; an empty path means `directory` itself. Reports a refusal.
 * Returns 0 with *found NULL if the file is the host's and the manifest lets it run outside.
 * If the file is a copy of *found and has a path, `copy_path` gets that, unless it is NULL. */
long files_find_code(int directory, const char *path, bool follow,
                     const struct catalog_entry **found, char *copy_path);
