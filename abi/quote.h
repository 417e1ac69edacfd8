/* A DCAP quote of version 3, as Intel's sgx_quote_3.h defines it. */
#pragma once
#include "abi/sgx.h"

/* Room for a quote with its certificate chain. */
#define QUOTE_CAPACITY 8192

/* The enclave checks that `body` is its report's and that the size adds up. The rest is for the
 * remote verifier to check. */
struct [[gnu::packed]] sgx_quote {
    uint16_t version;
    uint16_t key_type;
    uint32_t reserved;
    uint16_t qe_svn;
    uint16_t pce_svn;
    uint8_t vendor[16];
    uint8_t user_data[20];
    struct sgx_report_body body;
    uint32_t signature_size;
    uint8_t signature[];
};

static_assert(sizeof(struct sgx_quote) == 436 && offsetof(struct sgx_quote, body) == 48);
