/* Shared mappings of encrypted files, and what the other operations tell them. */
#pragma once
#include "filesystems/encrypted/open_file.h"

long encrypted_share(struct file *file, int fd, uint64_t address, uint64_t size, uint64_t offset);

/* An empty path says that the file is removed. */
void mappings_follow_rename(struct identity identity, const char *host_path);
/* A close has dropped the lock that keeps other processes from mapping the file. */
void mappings_follow_close(const struct file *file);
/* NULL stands for zeros. */
void mappings_follow_write(const struct open_file *file, const void *bytes, size_t size,
                           uint64_t offset);
