/* The content of the files under /dev/attestation. Each returns its size, or an errno.
 * `content` has room for QUOTE_CAPACITY bytes. */
#pragma once
#include "abi/quote.h"
#include "base/base.h"

long read_own_target_info(uint8_t *content);
long read_report(uint8_t *content);
long read_quote(uint8_t *content);
long read_quote_with_profile(uint8_t *content);
