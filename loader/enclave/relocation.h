/* Keeps the loader's own memory out of the enclave's range, the lower half of all addresses.
 *
 * At an exec, the kernel chooses where a process's mappings go. A vast stack limit, or the
 * personality that `setarch -L` sets, puts them low. So both are suspended for the exec of a
 * loader, and the new loader puts them back. */
#pragma once
#include "base/base.h"

#define SUSPENDED_LAYOUT_VARIABLE "SGXREWRITE_SUSPENDED_LAYOUT"

struct layout {
    uint64_t stack_limit, personality;
    char variable[sizeof SUSPENDED_LAYOUT_VARIABLE + 2 * sizeof "18446744073709551615"];
};

/* Before an exec. Pass `variable` to the new loader, or restore the layout if the exec fails. */
void layout_suspend(struct layout *layout);
void layout_restore(const struct layout *layout);

/* First of all in a new loader. Starts it again if it lies too low. Removes the variable. */
void loader_move_out_of_range(char **arguments, char **environment);
