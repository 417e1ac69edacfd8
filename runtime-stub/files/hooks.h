/* What this layer needs from the one above: the types of file. filesystems/ defines them. */
#pragma once
#include "files/file.h"

/* The image's own files and directories. */
extern const struct file_operations measured_operations;
/* A file of the host's that has an `original`: its bytes come from that, and nothing else does. */
extern const struct file_operations copy_operations;

/* The others, asked in order whether they serve a path. NULL ends the list. */
extern const struct file_operations *const file_types[];

/* What only the stored type does. */
long encrypted_sync(struct file *file, int fd, enum sync_reason reason);
/* For each name on a path: an errno, or 1 if `target` is given and the name is a link. */
long encrypted_follow(const char *path, char *target);
/* For a directory that is open, the working one, or with -1 a new root: 0 if it is still at its
 * path, 1 if it is at `path` now, or an errno. */
long encrypted_locate(struct file *directory, int fd, char path[PATH_MAX]);
/* getdents or getdents64, without the names that the format keeps for itself. */
long encrypted_list(uint64_t number, const uint64_t arguments[6]);
long encrypted_make_directory(const struct file *file, unsigned mode);
long encrypted_make_link(const struct file *file, const char *target);
long encrypted_change_name(const struct name_change *change);
/* Saves what was stored through mappings, and shows in them what other processes wrote. */
void encrypted_meet_others(struct file *file, int fd);
/* Whether an open file's path now leads to another file, or to none. */
bool encrypted_name_is_stale(const struct file *file, int fd);
/* Around a close, which drops the process's record locks on the host's file. The first needs the
 * descriptors pinned, and waits until no thread is changing the file. The second unpins them.
 * `file` is NULL if the descriptor is not a stored file's. */
void encrypted_begin_closing(const struct file *file);
void encrypted_end_closing(const struct file *file);
