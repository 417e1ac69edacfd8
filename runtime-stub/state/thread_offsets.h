/* The parts of `struct thread` that assembly uses. thread.h checks them against the structure.
 * The context comes first, with the program's registers at the same offsets as in the SSA. */
#pragma once

#define THREAD_SELF 144
#define THREAD_HOST_RSP 152
#define THREAD_HOST_RBP 160
#define THREAD_HOST_RIP 168
#define THREAD_OCALL_RSP 176
#define THREAD_SLOT_STATE 184
#define THREAD_NEEDS_ATTENTION 188
#define THREAD_VECTOR_STATE_SAVED 189

/* The runtime's stack ends where the thread block starts, and the vector state follows it. */
#define THREAD_VECTOR_STATE (SLOT_VECTOR_STATE - SLOT_THREAD_BLOCK)
#define VECTOR_STATE_LIMIT 2688
#define XSAVE_MXCSR 24
#define XSAVE_HEADER_END 576

#define SLOT_FREE 0
#define SLOT_RESERVED 1
#define SLOT_STARTING 2
#define SLOT_RUNNING 3

#define FLAG_TRAP 0x100
#define FLAG_DIRECTION 0x400
#define FLAGS_ARITHMETIC 0x8d5
/* DF, NT, AC and ID: what POPF changes beside the arithmetic flags. The runtime runs without. */
#define FLAGS_CONTROL 0x244400
#define FLAGS_INITIAL 0x202
