/* What the server learns about files, made the same on every file system. Types, sizes and names
 * are real. The advice gives times, owners, permissions and inode numbers. */
#pragma once
#include "audit/call.h"

/* stat, lstat, fstat and newfstatat. */
CALL(status);
/* statfs and fstatfs. */
CALL(file_system);
/* getdents64. Entries come in the order of their names. */
CALL(list);
