/* Words for what the enclave has refused. abi/refusal.h has the causes and their subjects. */
#pragma once
#include "abi/refusal.h"
#include "base/base.h"

/* Says what was refused and which line of the manifest would allow it, or logs it if the image is
 * learning. `subject` may be NULL. */
void report_refusal(enum refusal cause, const void *subject, size_t size);
void report_verdict(enum verdict verdict, const char *path);
/* Appends to a learning image's log. Returns 0 or an errno. */
long append_to_log(const char *log, const void *record, size_t size);
