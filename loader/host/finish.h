#pragma once
#include "host/stats.h"
#include "host/temporary_folder.h"

/* The last things that a process does, however it ends. */
static inline void process_finish(struct host_process *process) {
    stats_write(process);
    temporary_folder_leave();
}
