/* Shared mappings of files that the runtime serves. Their pages are private copies, so the file's
 * type must write them back before they go or become unreadable. */
#pragma once
#include "memory/address_space.h"

/* The start of the type's own record. Both functions are called with the list's lock held. */
struct shared_copy {
    struct shared_copy *next;
    uint64_t address, end; /* all its pages lie in between */
    size_t mapped_count;   /* `write_back` makes it 0 once they are all unmapped */
    long (*write_back)(struct shared_copy *copy, uint64_t start, uint64_t end,
                       enum write_back_reason reason);
    void (*release)(struct shared_copy *copy); /* once it has no pages and has left the list */
    uint64_t file_size;                        /* for memory/tracking.h */
};

extern struct lock shared_copies_lock;

static inline struct shared_copy *first_shared_copy(void) {
    return address_space()->shared_copies;
}

/* With the list's lock held. */
void add_shared_copy(struct shared_copy *copy);

/* Takes the address space's lock for a change that unmaps the range, which may be empty. Write-back
 * cannot be done under that lock, so this does it first. */
void lock_memory_to_unmap(uint64_t address, uint64_t size);
