/* System calls that a host worker runs while the caller stays inside. */
#pragma once
#include "base/base.h"

/* False if the call has not been made and must take the ordinary exit. Its pointers lie in the
 * staging area, and its result is as unchecked as that of any OCALL. */
bool exitless_syscall(long number, const uint64_t arguments[6], long *result);
