/* Finding what a path leads to, for which no descriptor of the file may be open. */
#pragma once
#include "filesystems/encrypted/binding.h"

/* lookup.c */
/* With the lock on names. Resolves the name of a file that has its inode, and checks it. */
long check_name(struct file *file, struct name *name, unsigned options);
/* For a link that the walk did not follow. */
long refuse_link(const struct file *file, int fd, const struct stat *status);

/* It borrows a descriptor, since closing one of its own would drop the program's record locks. */
long encrypted_truncate_path(struct file *file, uint64_t size);
long encrypted_stat_path(const struct file *file, struct stat *status);
long encrypted_read_link(struct file *file, int fd, char target[PATH_MAX]);

/* opening.c. Only a file gets an inode, and a directory none. */
long encrypted_open(struct file *file, unsigned mode);
