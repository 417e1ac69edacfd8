/* Where things lie in the enclave. Its base is 0, so offsets are addresses.
 *
 *   0             never mapped, so that NULL faults inside
 *   LOWEST_PAGE   the program's memory (under SGX1 only here: the fixed heap)
 *   RUNTIME_BASE  the runtime, the manifest, its tables and the thread slots
 *   RUNTIME_END   the program's memory, up to the enclave's size
 *
 * Plain numbers only: assembly and the image builder use them too. */
#pragma once

#define PAGE_SIZE 0x1000
#define LOWEST_PAGE 0x10000
#define SGX2_ENCLAVE_SIZE 0x400000000000 /* unless the manifest makes it smaller */
#define SGX1_ENCLAVE_SIZE 0x800000000

#define RUNTIME_BASE 0x400000000
#define MANIFEST_BASE 0x401000000
/* The page map: which pages exist in this enclave. A fork child builds its own. */
#define PAGE_MAP_BASE 0x410000000
#define PAGE_MAP_LIMIT 0x30000000
/* The runtime's heap. A fork child gets a copy. */
#define ARENA_BASE 0x440000000
#define ARENA_LIMIT 0xc0000000
#define THREAD_SLOTS_BASE 0x500000000
#define THREAD_SLOT_LIMIT 0x8000
#define RUNTIME_END 0x800000000

/* One thread slot. The bytes below SLOT_STACK and above SLOT_USED_END are holes. */
#define THREAD_SLOT_SIZE 0x20000
#define SLOT_STACK 0x1000 /* read-write, added unmeasured */
#define SLOT_STACK_TOP 0x11000
#define SLOT_THREAD_BLOCK 0x11000 /* read-write, measured zeros; OFSBASE and OGSBASE */
#define SLOT_VECTOR_STATE 0x12000 /* read-write, added unmeasured */
#define SLOT_SSA 0x13000          /* read-write, measured zeros; OSSA */
#define SLOT_TCS 0x15000          /* OENTRY is the runtime's ELF entry point */
#define SLOT_USED_END 0x16000
#define SSA_FRAME_PAGES 1
#define SSA_FRAME_COUNT 2

/* The vector state an image may be given: x87, SSE, AVX and AVX-512. */
#define ALLOWED_XFRM 0xe7

/* Every ENCLU in the runtime is followed by no-ops up to this size, and its
 * address is a 64-bit word in the runtime's section .enclu_sites. */
#define ENCLU_SITE_SIZE 16
