/* The enclave's pages: which exist, with what rights, and the instructions that change that.
 *
 * The host maps the whole range with all rights, so the EPCM alone decides, and adding or widening
 * a page needs no exit. Under SGX1 every page exists from the start: adding one fills it, and its
 * rights are left to the host. Changes to the program's pages need the address space's lock. */
#pragma once
#include "base/base.h"

/* A page's state: its PROT_* rights and these. Absent pages have state 0. */
#define PAGE_RIGHTS 0x7
#define PAGE_PRESENT 0x8
#define PAGE_DIRTY 0x10   /* it may differ from what a fault would put there */
#define PAGE_PATCHED 0x20 /* it holds rewritten code or trampolines */

#define SCRATCH_SIZE 0x10000

void pages_start(void);

/* Takes no lock, so the answer may be stale. Gives 0 for any address that is not the program's. */
uint8_t page_state(uint64_t address);

/* Where the run of pages ends whose state, under `mask`, is that of the first. */
uint64_t page_run_end(uint64_t start, uint64_t end, uint8_t mask);

/* The pages must be absent. `content` is page-aligned, or NULL for zeros. Under SGX2 no thread sees
 * a page before it is filled. */
void pages_add(uint64_t start, uint64_t end, uint8_t state, const void *content);

/* These two pass over absent pages. */
void pages_set_rights(uint64_t start, uint64_t end, int rights);
void pages_remove(uint64_t start, uint64_t end);

uint64_t pages_present_size(uint64_t start, uint64_t end);

/* SCRATCH_SIZE page-aligned bytes, for the holder of the address space's lock. */
uint8_t *pages_scratch(void);

/* Zeroed, writable pages for good. The caller must never name a page twice. */
void pages_add_for_runtime(uint64_t address, uint64_t size);
void pages_make_tcs(uint64_t address);
