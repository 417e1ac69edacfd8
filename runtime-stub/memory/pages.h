/* Adding, changing and removing the enclave's pages, and keeping state/page_map.h true.
 *
 * The host maps the whole range with all rights, so the EPCM alone decides, and adding or widening
 * a page needs no exit. Under SGX1 every page exists from the start: adding one fills it, and its
 * rights are left to the host. Changes to the program's pages need the address space's lock. */
#pragma once
#include "state/page_map.h"

#define SCRATCH_SIZE 0x10000

void pages_start(void);

/* The pages must be absent. `content` is page-aligned, or NULL for zeros. Under SGX2 no thread sees
 * a page before it is filled. */
void pages_add(uint64_t start, uint64_t end, uint8_t state, const void *content);

/* These two pass over absent pages. */
void pages_set_rights(uint64_t start, uint64_t end, int rights);
void pages_remove(uint64_t start, uint64_t end);

/* Removes all pages, and frees the page map for reuse. No other thread may be there to read it. */
void pages_reset(void);

void pages_set_unsaved(uint64_t start, uint64_t end, bool is_unsaved);

/* Whether the page map covers the address already, or is still small. */
bool pages_are_cheap_at(uint64_t address);

/* SCRATCH_SIZE page-aligned bytes, for the holder of the address space's lock. */
uint8_t *pages_scratch(void);

void pages_make_tcs(uint64_t address);
