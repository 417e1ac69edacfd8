/* What a program has written to /dev/attestation. Plain data, which fork and exec carry over. */
#pragma once
#include "abi/sgx.h"
#include "base/base.h"

#define NAMED_KEY_LIMIT 32
#define KEY_NAME_CAPACITY 256

struct named_key {
    char name[KEY_NAME_CAPACITY]; /* empty if the place is free */
    uint8_t key[SGX_KEY_SIZE];
};

struct attestation {
    uint8_t report_data[SGX_REPORTDATA_SIZE];
    struct sgx_targetinfo target;
    struct named_key keys[NAMED_KEY_LIMIT];
};

/* This process's, made on first use, and locked until it is released. */
struct attestation *attestation_acquire(void);
void attestation_release(void);
