/* What the files of this folder share. docs/internals/shuffling.md has the design.
 *
 * Threads read all this without a lock. It changes only while they are stopped, or in a part that
 * they cannot reach yet, so no reader may take a lock or make an OCALL half-way. */
#pragma once
#include "abi/shuffle.h"
#include "memory/address_space.h"
#include "memory/object.h"
#include "state/shuffle_hooks.h"

/* Addresses of 32 bits count from the object's base. */
struct area {
    uint32_t start, size, limit;
};

/* A return address that outlived its copy. The byte there is kept from running. */
struct forwarder {
    uint32_t address, original;
    bool is_held; /* by a word that the latest scan found */
};

/* A trap in an old body that HOOK_RETURN_TO_ORIGINAL has put in the place of a return address. */
struct stand_in {
    uint32_t address, original;
    struct stand_in *next;
};

struct shuffled {
    struct shuffled *next;
    const struct object *object;
    uint64_t base;
    uint32_t span; /* 0 once it is unmapped */
    uint32_t room;

    struct shuffle_plan plan;
    uint64_t text_offset;       /* in the rewrite's blob */
    struct shuffle_unit *units; /* one block, with the next six */
    struct shuffle_fixup *fixups;
    struct shuffle_entry *entries;
    struct shuffle_shortcut *shortcuts;
    uint32_t *returns;
    uint32_t *places; /* of each unit's copy, and then where each shortcut leads */
    uint32_t *order;  /* the units, by their places */

    struct area areas[2];
    unsigned live;                /* the area that holds the copies */
    struct forwarder *forwarders; /* sorted */
    uint32_t forwarder_count;
    struct stand_in *stand_ins;
    bool takes_shortcuts, has_stale_shortcuts;
};

#define FOR_EACH_SHUFFLED(code)                                                                    \
    for (struct shuffled * (code) = __atomic_load_n(&address_space()->shuffled, __ATOMIC_ACQUIRE); \
         (code); (code) = (code)->next)

static inline size_t place_count(const struct shuffled *code) {
    return code->plan.unit_count + code->plan.shortcut_count;
}

/* An object is laid out when it first runs, which fills its slots. */
static inline bool is_laid_out(const struct shuffled *code) {
    return code->span && page_state(code->base + code->room) & PAGE_DIRTY;
}

/* objects.c */
struct shuffled *shuffled_at(uint64_t address); /* in the object or its room */
void free_unmapped_objects(void);

/* addresses.c */
uint32_t forwarders_below(const struct shuffled *code, uint64_t address);
struct forwarder *forwarder_at(const struct shuffled *code, uint64_t address);
/* The original of a return address in a live copy; 0 for any other address. */
uint32_t original_of_return(const struct shuffled *code, uint64_t address);
void show_original(uint64_t word_address, bool will_return);

/* schedule.c: whatever the clock says. */
bool shuffle_is_owed(void);

/* The rest need the address space's lock, and the other threads stopped. */
void lay_out(struct shuffled *code);
void renew_forwarders(void);
