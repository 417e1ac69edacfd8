/* Reads and writes on sealed pipes. abi/boundary.h says what the enclave expects. */
#pragma once
#include "host/thread.h"

/* OCALL_PIPE_TRANSFER. */
long pipe_transfer(struct host_thread *thread, long error);

/* For a thread that the enclave ends between two such calls. */
void pipe_drop_piece(struct host_thread *thread);
