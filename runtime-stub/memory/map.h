/* The steps of mmap. Its handler is in files/, which knows descriptors. Hold no lock. */
#pragma once
#include "memory/source.h"

/* Checks the call's arguments, and describes the mapping at the address that it asks for. */
long memory_read_request(const uint64_t arguments[6], struct mapping *mapping);

/* Whether a new memfd or anonymous shared mapping lies inside, where no child can share it. */
bool memory_stays_inside(void);

long memory_refuse_shared_code(bool is_anonymous); /* returns the errno */

/* Each of these returns the address or an errno, and takes over the mapping's source. */
long memory_map_anonymous(struct mapping *mapping, const uint64_t arguments[6]);
/* Inside the enclave. `mapping` gets the address that was chosen. */
long memory_place(struct mapping *mapping, int flags);
/* Outside, where other processes can share it. */
long memory_map_on_host(struct mapping *mapping, const uint64_t arguments[6]);

/* The program has cut that open file short, so its views lose their pages past the end. The host's
 * word that some file has shrunk would not do: it could then swap what the program has written. */
void memory_follow_truncation(uint64_t file_id, uint64_t size);

/* Fills part of a MAPPING_COPIED, unless another thread has unmapped it meanwhile. */
void memory_add_copied_pages(uint64_t start, uint64_t end, const uint8_t *content);
/* While a copy is counted, a thread that touches one of its missing pages tries again. */
void memory_count_copies(int change);
