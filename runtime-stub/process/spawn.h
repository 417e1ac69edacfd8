/* New processes. */
#pragma once
#include "abi/boundary.h"
#include "threads/lifecycle.h"

/* clone, for anything that is not a thread. */
/* Whether a new enclave can be given this process's state. Reports a refusal. */
bool process_may_be_copied(bool is_for_exec);

long create_process(const struct clone_request *request);

/* ENTER_START in a fork or exec child, before any use of the arena. */
_Noreturn void boot_child(const struct untrusted_boot *trusted_copy);
