/* System calls: from the gate to a handler or to the host. */
#pragma once
#include <asm/unistd.h>

#include "base/base.h"

/* A handler is `long sys_NAME(const uint64_t arguments[6])`. It returns the program's result, or
 * OCALL_NOT_STARTED or OCALL_RESTARTABLE, which the caller turns into a restart or EINTR. */
#define SYSCALL_HANDLER(name) long sys_##name([[maybe_unused]] const uint64_t arguments[6])

#define LEAKED_ENOTSUPP 524 /* meant for the kernel's own use, but drivers do return it */

/* Whether a failure is one that Linux can report. */
static inline bool is_linux_errno(long result) {
    return (result < 0 && result >= -EHWPOISON) || result == -LEAKED_ENOTSUPP;
}

/* Runs the call as the table says: its handler, a fixed errno, or the host. */
long dispatch_syscall(uint64_t number, const uint64_t arguments[6]);

/* Sends the call to the host by its table entry, with all copies and checks, handler or not. */
long forward_syscall(uint64_t number, const uint64_t arguments[6]);

#define FORWARD_UNHOOKED 0x100 /* the hooks of files/ see no descriptor, path or address */
#define FORWARD_INTERNAL 0x200 /* never interrupted */

/* The same, with options. Bit i says that argument i points to the runtime's memory and not the
 * program's; such a path is not shown to the hooks. Vectors and messages are always the program's.
 */
long forward_syscall_from_runtime(uint64_t number, const uint64_t arguments[6], unsigned options);
