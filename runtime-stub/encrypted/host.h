/* System calls on the host's files. Signals do not interrupt them, and the answers are checked. */
#pragma once
#include "files/file.h"
#include "syscalls/syscalls.h"

/* host_call(number, pointers, arguments...). Bit i of `pointers` says that argument i is one. */
#define host_call(number, pointers, ...)                                                           \
    forward_syscall_from_runtime(number, (const uint64_t[6]){__VA_ARGS__},                         \
                                 FORWARD_UNHOOKED | FORWARD_INTERNAL | (pointers))

long host_open(const char *path, int flags, unsigned mode);
/* For a descriptor that the program has not been given. Hold no thread lock. */
void host_close(int fd);
long host_fstat(int fd, struct stat *status);
long host_stat(const char *path, bool follow, struct stat *status);
long host_lock_byte(int fd, int command, short type, int64_t byte);
