/* Sends calls on a temporary directory to the run's folder. The enclave names each such place by
 * its absolute path. Nothing here needs trust: the files are encrypted under a key of the run's
 * own. */
#pragma once
#include "host/thread.h"

long run_with_temporary_paths(struct host_thread *thread, long (*run)(struct host_thread *));
