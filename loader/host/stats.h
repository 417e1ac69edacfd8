/* SGXREWRITE_STATS: one JSON line for each process, appended when it ends. */
#pragma once
#include "host/thread.h"

/* Opens the file now, as the program may later change its directory, root or user. */
void stats_open(void);

bool stats_are_wanted(void);
void stats_write(struct host_process *process);
/* Once the list of variants is full, the call is counted as a whole. */
void stats_count_unknown_variant(uint64_t number, uint64_t key);
