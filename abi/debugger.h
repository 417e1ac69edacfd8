/* How a debug enclave talks to gdb: by a system call that no kernel implements, and that
 * sgxrewrite/commands/_gdb_extension.py catches. Its first argument is one of these events.
 *
 * gdb also reads each thread slot's block, at SLOT_THREAD_BLOCK. The block starts with the
 * program's general registers, RFLAGS and RIP, at the GPR_* offsets of sgx.h and sgx_host.h. */
#pragma once

#define DEBUGGER_SYSCALL 184 /* tuxcall */

/* (path, address, offset in the file, offset of the id in a thread's block): code was mapped. */
#define DEBUGGER_CODE_MAPPED 1
/* (answer): the thread's fault is not a mere missing page. If gdb sets the word at `answer`, the
 * thread goes back and faults again, so that gdb can stop it there. */
#define DEBUGGER_FAULT 2
