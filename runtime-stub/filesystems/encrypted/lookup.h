/* Finding what a path leads to, for which no descriptor of the file may be open. */
#pragma once
#include "filesystems/encrypted/binding.h"

/* With the lock on names. Resolves the name of a file that has its inode, and checks it. */
long check_name(struct file *file, struct name *name, unsigned options);
/* For a link that the walk did not follow. */
long refuse_link(const struct file *file, int fd, const struct stat *status);

/* It borrows a descriptor, since closing one of its own would drop the program's record locks. */
long encrypted_truncate_path(struct file *file, uint64_t size);
long encrypted_stat_path(const struct file *file, struct stat *status);
long encrypted_read_link(struct file *file, int fd, char target[PATH_MAX]);
long encrypted_follow(const char *path, char *target);
long encrypted_locate(struct file *directory, int fd, char path[PATH_MAX]);
bool encrypted_name_is_stale(const struct file *file, int fd);
bool encrypted_lies_below(const char *directory);
