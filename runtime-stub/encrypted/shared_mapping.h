/* What file operations tell the shared mappings of their process. */
#pragma once
#include "encrypted/open_file.h"

void mappings_follow_rename(struct identity identity, const char *host_path);
void mappings_follow_write(struct identity identity, const void *bytes, size_t size,
                           uint64_t offset);
