/* The content of the files under /dev/attestation. Each returns its size, or an errno.
 * `content` has room for QUOTE_CAPACITY bytes. */
#pragma once
#include "abi/quote.h"
#include "base/base.h"

long read_report_data(uint8_t *content);
long read_target_info(uint8_t *content);
long read_own_target_info(uint8_t *content);
long read_report(uint8_t *content);
long read_quote(uint8_t *content);
long read_quote_with_profile(uint8_t *content);

/* Each takes as many bytes as the file has. */
long write_report_data(const uint8_t *content);
long write_target_info(const uint8_t *content);
