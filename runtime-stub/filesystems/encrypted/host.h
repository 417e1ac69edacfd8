/* System calls on the host's files. Signals do not interrupt them, and the answers are checked. */
#pragma once
#include "files/file.h"
#include "marshal/forward.h"

long host_open(const char *path, int flags, unsigned mode);
/* For a descriptor that the program has not been given. It drops the process's record locks. */
void host_close(long fd);
long host_fstat(int fd, struct stat *status);
long host_stat(const char *path, bool follow, struct stat *status);

/* Undoes what the runtime's own writes did to a file's times and set-id bits. */
void host_restore_status(int fd, const struct stat *status);
long host_sync_parent(const char *path);

#define DESCRIPTOR_PATH_CAPACITY 32
/* The path by which the host reaches a descriptor's file, or the working directory. */
const char *descriptor_path(char path[DESCRIPTOR_PATH_CAPACITY], int fd);

static inline bool is_same_on_host(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Whether the path leads to the file that has this status. */
bool host_path_leads_to(const char *path, const struct stat *status);
