/* What file operations tell the shared mappings of their process. */
#pragma once
#include "encrypted/open_file.h"

/* An empty path says that the file is removed. */
void mappings_follow_rename(struct identity identity, const char *host_path);
/* A close has dropped the lock that keeps other processes from mapping the file. */
void mappings_follow_close(struct identity identity);
/* NULL stands for zeros. */
void mappings_follow_write(struct identity identity, const void *bytes, size_t size,
                           uint64_t offset);
