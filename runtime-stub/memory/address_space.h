/* What the files of this folder share. Unless it says otherwise, a function here needs the lock. */
#pragma once
#include "boundary/locking.h"
#include "memory/source.h"
#include "memory/spares.h"
#include "state/enclave.h"
#include "state/process.h"

/* What the program has done since its exec. */
struct habits {
    uint64_t faults, heap_shrinks;
    bool handles_faults, has_threads, switches_stacks;
    bool is_copy; /* made by a fork since */
};

/* A random place that holds one mapping at a time, at its end. It serves one kind, so that a freed
 * block's address never becomes a library's or a stack's, and no block splits the vast room. */
struct berth {
    struct berth *next;
    uint64_t end, size; /* the size is its last mapping's, of which a part may be left */
    int kind;           /* MAP_DENYWRITE for libraries, MAP_STACK, VAST_KIND, or 0 for the rest */
};

struct address_space {
    struct lock lock;
    struct mapping *mappings;
    struct shared_copy *shared_copies; /* under a lock of its own */
    struct shuffled *shuffled;
    uint64_t mapping_ceiling; /* those with no berth go as close below as they can */
    struct berth *berths;
    uint64_t heap_start, heap_end;
    uint64_t stack_top, stack_limit;
    uint64_t offer_start, offer_end; /* what mmap has just given in the place of a free hint */
    bool insists;                    /* the program has given that back unused */
    uint32_t copies_under_way; /* of files, into mappings that other threads can see already */
    uint64_t shared_changes;   /* counts new mappings and rights of shared memory */
    struct habits habits;
    uint8_t new_marks;         /* from mlockall */
    bool stands_in_for_inside; /* some host memory does, in a learning run */
    bool is_inherited;         /* through fork */
    bool gs_is_claimed;
    const char *obstacle, *reported_obstacle;
};

static inline struct address_space *address_space(void) {
    return current_process()->memory;
}

static inline void unlock_memory(void) {
    lock_release(&address_space()->lock);
}

#define SCOPED_MEMORY_LOCK() SCOPED_LOCK(&address_space()->lock)

/* A page cannot be written or run without being readable. */
static inline int effective_rights(int rights) {
    return rights & PAGE_RIGHTS ? (rights & PAGE_RIGHTS) | PROT_READ : 0;
}

/* Those of its pages while the program has not stored to them. */
static inline uint8_t resting_rights(const struct mapping *mapping) {
    bool is_watched = mapping->tracked && !is_sgx1() && !(mapping->marks & MARK_UNWATCHED);
    return effective_rights(mapping->rights) & ~(is_watched ? PROT_WRITE : 0);
}

static inline bool can_use_spares(const struct mapping *mapping) {
    return holds_zeros(mapping) && effective_rights(mapping->rights) == READ_WRITE;
}

/* address_space.c */
struct mapping *next_mapping(uint64_t address);
struct mapping *mapping_at(uint64_t address);
bool range_is_mapped(uint64_t start, uint64_t end);
bool memory_is_mapped(uint64_t start, uint64_t end); /* the same, without the lock */
bool range_is_free(uint64_t start, uint64_t end);    /* and within is_program_range */
bool is_program_range(uint64_t start, uint64_t end);
uint64_t find_free_range(uint64_t size, uint64_t alignment, int flags); /* or 0 */
/* Whether the limits allow that much more in all, and that much more that is writable. */
bool memory_may_grow(uint64_t size, uint64_t writable_size);

/* Enters a copy of the mapping, joined with neighbours like it. It takes over the source. */
void add_mapping(const struct mapping *mapping);
/* Takes the part within the range out of the first mapping there. False if there is none. Its pages
 * stay, and the caller holds the source. */
bool take_mapping(uint64_t start, uint64_t end, struct mapping *taken);
void change_marks(uint64_t start, uint64_t end, uint64_t set, uint64_t clear);
bool range_has_mark(uint64_t start, uint64_t end, enum mark mark);
bool memory_is_sealed(uint64_t start, uint64_t size); /* any part; without the lock */
/* Trampolines in the range stay. They are removed with their object's last mapping, unless that
 * object is `kept`. */
void unmap_range(uint64_t start, uint64_t end, const struct object *kept);

/* populate.c */
void populate(const struct mapping *mapping, uint64_t start, uint64_t end);
/* After a range was mapped or changed: commits its pages now if it is small, which saves faults,
 * and always under SGX1. */
void populate_early(uint64_t start, uint64_t end);

/* hints.c: for a fork child's fault on an absent page. */
void populate_hinted(const struct mapping *mapping, uint64_t page);

/* objects.c */
/* The room that a first mapping of this file must leave free, from its start; else 0. */
uint64_t object_span(const struct catalog_entry *entry, uint64_t offset);
/* The object that a new mapping is part of, or starts. NULL if there is none. */
struct object *object_for(const struct mapping *mapping);
void object_place_trampolines(struct object *object);
void object_release_if_unmapped(struct object *object);
bool mapping_takes_patches(const struct mapping *mapping);
/* Fills `buffer` for a page-aligned range of a MAPPING_MEASURED or MAPPING_TRAMPOLINES. */
void read_measured_pages(const struct mapping *mapping, uint64_t start, uint64_t end,
                         uint8_t *buffer);

/* shared.c */
long remap_shared(const struct mapping *mapping, const uint64_t arguments[6]);
void forget_range(uint64_t start, uint64_t end); /* changes only the map */
long call_on_shared(long number, uint64_t start, uint64_t end, uint64_t argument);
