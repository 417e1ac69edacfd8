/* The host's folder that holds a run's temporary directories. All of the run's processes share one
 * lock on it. The last to end removes it, and a later run removes any that has lost its lock. */
#pragma once
#include "base/base.h"

/* Others may pass through the folder, since a program may change its user, but cannot list it. So
 * only the run knows `inner`. Both are 0 in an image without temporary directories. */
struct temporary_names {
    uint64_t outer, inner;
};

extern struct temporary_names temporary_names;

/* In the first process, and in one that an exec has started. Call image_policy_find first. */
void temporary_folder_create(void);
void temporary_folder_join(void);
/* As the process ends. */
void temporary_folder_leave(void);

/* Both return the length that the result needs, or 0 for a path that stays as it is. */
size_t temporary_path_on_host(char *result, size_t capacity, const char *path);
size_t temporary_path_inside(char *result, size_t capacity, const char *host_path);
