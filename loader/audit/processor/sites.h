/* Makes the instructions trap whose results differ from run to run, and emulates them.
 *
 * Each starts with 0x0f, after any prefixes. That byte becomes a HLT, and the rest still tells
 * which instruction it was, so nothing needs to be remembered of where code is mapped. */
#pragma once
#include "audit/processor/code.h"

#define SITE_CONTEXT_LIMIT 58

/* The model does not know which file a page is from, so it knows a site by the bytes around it.
 * sgxrewrite/operations/auditing/instruction_sites.py writes these. */
struct instruction_site {
    uint16_t opcode_offset, context_offset, context_size; /* within the page */
    uint8_t context[SITE_CONTEXT_LIMIT];
};

void sites_start(const void *bytes, size_t size);
/* For pages that have become executable. */
void patch_program_sites(uint64_t start, uint64_t end);
/* Only once the runtime has checked its own hash. */
void patch_runtime_sites(void);

/* Whether these bytes, which follow any prefixes, are a patched site. */
bool is_patched_site(const uint8_t *code);
/* False if the thread is not at one. */
bool emulate_site(struct sigcontext *registers);
