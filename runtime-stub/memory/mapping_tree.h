/* The mappings of an address space, in a treap (a randomly balanced tree) ordered by address. */
#pragma once
#include "memory/memory.h"

struct object;
struct shared_copy;

/* What a subtree holds in all. */
struct mapping_summary {
    uint64_t start, end, largest_gap;
    uint64_t size, writable_size;
};

#define FORK_WIPE 0x1
#define FORK_OMIT 0x2
#define FORK_REFUSE 0x4 /* it is shared, but lies inside */

/* Take a mapping out of the tree while its range or its rights change. */
struct mapping {
    uint64_t start, end, offset;
    int rights, forbidden_rights;
    enum mapping_kind kind;
    uint8_t fork_advice;
    bool was_writable;
    bool is_shared;  /* as the program asked; only MAPPING_HOST lies outside */
    bool is_segment; /* of System V */
    const struct catalog_entry *entry;
    struct object *object;       /* if the entry is rewritten and mapped as a program or library */
    char *name;                  /* of a file that is not the image's; the mapping owns it */
    struct shared_copy *tracked; /* see memory/tracking.h */

    struct mapping *lower, *higher;
    uint64_t priority;
    struct mapping_summary subtree;
};

static inline bool holds_zeros(const struct mapping *mapping) {
    return mapping->kind <= MAPPING_STACK;
}

void tree_insert(struct mapping **root, struct mapping *mapping);
void tree_remove(struct mapping **root, const struct mapping *mapping);

/* The first mapping that ends above the address. */
struct mapping *tree_next(struct mapping *root, uint64_t address);

/* The highest start of `size` free bytes between `low` and `high`, or 0. */
uint64_t tree_find_gap(const struct mapping *root, uint64_t low, uint64_t high, uint64_t size);
