/* Turns the enclave's report into a quote. A failure is explained on stderr. */
#pragma once
#include "abi/quote.h"
#include "abi/sgx_host.h"
#include "base/base.h"

/* Writes the quoting enclave's TARGETINFO. Returns 0 or an errno. */
long quote_target_info(void *target);

/* Replaces the report at `buffer` with its quote, and returns the size. -EAGAIN means that the
 * target has changed: ask for it again, and make a new report. */
long quote_make(void *buffer, size_t capacity);
