/* What the rewriter adds to one object: a header, its patches, its address map, its trampolines.
 *
 * Addresses are the object's own (ELF virtual addresses), less `image_start`.
 *
 * Every instruction boundary of the original stays a valid place to jump to, so a thread can move
 * between a trampoline and the original at any instruction. A patch lies in one page with the jumps
 * in padding that it uses, so each page can be patched or left alone by itself.
 *
 * The trampolines are copies of the displaced instructions, one for one and in their order. Where
 * copies end before an instruction that has none, a jump leads back to it. A site's copy is:
 *     lea  rcx, [rip + the original instruction after the site]     (rdx unless it is a syscall)
 *     jmp  [rip + its gate pointer]
 * The gate returns to that original instruction. If the site's spare register holds that address
 * too (r11 for a syscall, rbx for cpuid, else rax), it returns to the instruction's copy, if there
 * is one. Either is right, so the register may hold the address by chance.
 * Sites with prefixes are not patched. */
#pragma once
#include <stdint.h>

/* The trampoline area starts with an 8-byte gate pointer for each kind, set by the runtime. */
enum site_kind { SITE_SYSCALL, SITE_CPUID, SITE_RDTSC, SITE_RDTSCP, SITE_KIND_COUNT };

#define REWRITE_CLAIMS_GS 0x1       /* the object holds a WRGSBASE */
#define REWRITE_SWITCHES_STACKS 0x2 /* looked for only in an image that shuffles */

struct rewrite_header {
    uint64_t image_start;       /* the first PT_LOAD's address, rounded down to a page */
    uint64_t image_file_offset; /* its file offset, rounded down likewise */
    uint32_t trampolines;       /* page-aligned, directly after the last PT_LOAD's last page */
    uint32_t trampolines_size;
    uint32_t patch_count;
    uint32_t map_count;
    uint32_t flags;
    uint32_t room; /* bytes kept free behind the trampolines, for the copies of shuffle.h */
};

/* Sorted by address. */
struct rewrite_patch {
    uint32_t address;
    uint32_t file_offset;
    uint32_t stands_for; /* `address`; for a jump in padding, the instruction it replaces */
    uint8_t size;
    uint8_t bytes[15];
    uint32_t reserved;
};

/* One for each displaced instruction or site, and one for each jump back, with where that leads.
 * Sorted by both fields at once. */
struct rewrite_map_entry {
    uint32_t trampoline;
    uint32_t original;
};
