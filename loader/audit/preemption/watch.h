/* Recording: learns which writable pages a running thread uses, and describes its state by them. */
#pragma once
#include "audit/preemption/moment.h"

/* The watch ends by itself if the thread uses more than `page_limit` pages. */
void watch_begin(struct sigcontext *registers, size_t page_limit);
void watch_end(void);
bool watch_is_on(void);
/* As the model's `note_access`. */
bool watch_note_access(uint64_t page);

/* Ends the watch, and fills in all but the stretch. True if no word of memory was seen to change.
 */
bool watch_describe(struct sigcontext *registers, struct moment *moment);
