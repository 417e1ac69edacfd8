/* New processes. */
#pragma once
#include "threads/lifecycle.h"

/* Before a new enclave is given this process's state. False, with a report, if it cannot be. */
bool process_prepare_copy(bool is_for_exec);

/* clone, for anything that is not a thread. */
long create_process(const struct clone_request *request);

/* ENTER_START in a fork or exec child, before any use of the arena. */
_Noreturn void boot_child(const struct untrusted_boot *trusted_copy);
