/* New processes. */
#pragma once
#include "abi/boundary.h"
#include "threads/lifecycle.h"

/* clone, for anything that is not a thread. */
long create_process(const struct clone_request *request);

/* ENTER_START in a fork or exec child, before any use of the arena. */
_Noreturn void boot_child(const struct untrusted_boot *trusted_copy);
