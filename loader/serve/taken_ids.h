/* The enclave accepts no new thread or process whose id it remembers, and the kernel uses ids again
 * once it has wrapped round. So one with such an id ends at once, and the loader makes another. */
#pragma once
#include "abi/boundary.h"
#include "base/base.h"

/* `taken` may be NULL, for none. */
bool id_is_taken(const struct taken_ids *taken, long id);

/* Counts a discarded id in *discarded. False, with a message, once all free ids must have come. */
bool may_try_another_id(const struct taken_ids *taken, uint64_t *discarded);

/* Reaps a child that ends for its id, and hides that from the program. Signals must be blocked. */
void discard_child(long pid, uint64_t flags, const int *pidfd);
