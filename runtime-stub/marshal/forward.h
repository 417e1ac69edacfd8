/* Sending a system call to the host, and declaring a handler for one. */
#pragma once
#include <asm/unistd.h>

#include "base/base.h"

/* A handler returns the program's result, or OCALL_NOT_STARTED or OCALL_RESTARTABLE, which the
 * caller turns into a restart or EINTR. The table's [shared_handlers] may give it other calls. */
#define SYSCALL_HANDLER(name)                                                                      \
    long sys_##name([[maybe_unused]] uint64_t number, [[maybe_unused]] const uint64_t arguments[6])

#define SELECT_SET_COUNT 3 /* readable, writable and exceptional */

/* Counts the call as refused, for the statistics, and returns -error. */
long refuse_syscall(uint64_t number, int error);

/* Sends the call to the host by its table entry, with all copies and checks, handler or not. */
long forward_syscall(uint64_t number, const uint64_t arguments[6]);

/* Pointers lead to the program's memory, except where these say that they lead to the runtime's.
 * Such a path is not shown to the hooks. Vectors and messages are always the program's. */
#define FORWARD_RUNTIME_POINTER(index) (1U << (index))
#define FORWARD_RUNTIME_POINTERS 0x3f /* all six */
/* The caller has staged the buffers. The result is checked against their size, but their content is
 * neither copied nor checked. */
#define FORWARD_STAGED_BUFFERS 0x80
#define FORWARD_UNHOOKED 0x100 /* no hook sees a descriptor, a path or an address */
#define FORWARD_INTERNAL 0x200 /* never interrupted */
long forward_syscall_with(uint64_t number, const uint64_t arguments[6], unsigned options);

/* The program's own call, for a handler that has done the hooks' work. */
static inline long forward_unhooked(uint64_t number, const uint64_t arguments[6]) {
    return forward_syscall_with(number, arguments, FORWARD_UNHOOKED);
}

/* host_call(number, arguments...): a call that the runtime makes for itself. */
#define host_call(number, ...)                                                                     \
    forward_syscall_with(number, (const uint64_t[6]){__VA_ARGS__},                                 \
                         FORWARD_RUNTIME_POINTERS | FORWARD_UNHOOKED | FORWARD_INTERNAL)

/* The same, for a call whose buffers the runtime has staged. */
#define host_call_staged(number, ...)                                                              \
    forward_syscall_with(number, (const uint64_t[6]){__VA_ARGS__},                                 \
                         FORWARD_STAGED_BUFFERS | FORWARD_UNHOOKED | FORWARD_INTERNAL)
