/* What the rewriter adds to an object whose code is shuffled. Addresses are as in rewrite.h.
 *
 * A rewrite has a plan if its header has a `room`. Its trampolines then fill whole pages, and the
 * plan follows them in the blob: the header below, the five tables, and the text.
 *
 * The program never sees the address of a copy, except as a return address. Whatever it can take
 * the address of, or reach other than by a direct branch from a unit, is an entry. */
#pragma once
#include <stdint.h>

/* No instruction starts with this byte. It fills old bodies, and the gaps between copies. */
#define SHUFFLE_TRAP 0x06
/* A copy keeps its original's address modulo this. */
#define SHUFFLE_ALIGNMENT 16

struct shuffle_plan {
    uint32_t unit_count, fixup_count, entry_count, shortcut_count, return_count;
    /* The whole pages that hold the units, as they are to be mapped before the ordinary patches. */
    uint32_t text_start, text_size, text_file_offset;
    uint32_t pointers_start, pointers_end; /* the whole pages that hold those of the shortcuts */
};

/* Bytes that move as one, and keep their offsets. Sorted. A unit holds no site and no patch, and
 * control leaves it only by a return, an indirect branch, or a branch that has a fix-up. */
struct shuffle_unit {
    uint32_t start, size;
    uint32_t fixup_count; /* its fix-ups follow those of the unit before it */
};

#define SHUFFLE_NO_UNIT 0xffffffff

/* A 32-bit distance from a unit: of a branch into another unit, or to an address that stays. */
struct shuffle_fixup {
    uint32_t address;
    uint32_t unit; /* the target's, `unit_count` plus a shortcut's index, or SHUFFLE_NO_UNIT */
};

/* Where control may arrive in an old body. Sorted by address. The text there holds a jump through
 * the entry's *slot*, a short jump to another entry with the same target, or a trap; or else the
 * original, if that takes one byte and returns or runs on into the next entry.
 * The slots are 8 bytes each, in the order of the entries, at the start of the room. */
struct shuffle_entry {
    uint32_t address;
    uint32_t target; /* `address`, unless only a short jump leads here */
    uint32_t unit;   /* the target's */
};

/* A stub of the PLT that jumps through a pointer. Branches to it lead straight to an entry's copy
 * for as long as that pointer cannot be written and holds that entry. */
struct shuffle_shortcut {
    uint32_t stub, stub_unit;
    uint32_t pointer, entry;
};

/* The last table is sorted, and has the 32-bit address behind each call in a unit. */

/* A *hook* is a trampoline at the start of a function, in any object of an image that shuffles. It
 * enters the gate as a system call would, with one of these numbers and RCX at its own next
 * instruction. It loses RAX, RCX, R10 and R11, and may run twice. */
enum shuffle_hook {
    HOOK_SHOW_ORIGINAL = 0x53480000, /* the word at R10 is a return address: make it the original */
    HOOK_RETURN_TO_ORIGINAL,         /* the same, and the program may then return to it */
    HOOK_SWITCHES_STACKS,            /* return addresses may lie anywhere from now on */
};
