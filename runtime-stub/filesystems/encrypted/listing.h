/* Directories, without the names that the format keeps for itself. */
#pragma once
#include "base/base.h"

/* getdents or getdents64. */
long encrypted_list(uint64_t number, const uint64_t arguments[6]);

/* With the exclusive lock on names. Removes those from a directory that has no others. */
long clear_directory(const char *host_path);
