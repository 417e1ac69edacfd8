/* What the files of /dev/attestation hold. */
#pragma once
#include "abi/quote.h"
#include "boundary/locking.h"

#define NAMED_KEY_LIMIT 32
#define KEY_NAME_CAPACITY 256

struct named_key {
    char name[KEY_NAME_CAPACITY]; /* empty if the place is free */
    uint8_t key[SGX_KEY_SIZE];
};

/* What a program has written there. Plain data, which fork and exec carry over. */
struct attestation {
    uint8_t report_data[SGX_REPORTDATA_SIZE];
    struct sgx_targetinfo target;
    struct named_key keys[NAMED_KEY_LIMIT];
};

extern struct lock attestation_lock;
/* This process's, made on first use. It needs the lock. */
struct attestation *attestation_state(void);

/* keys.c: the keys that /dev/attestation/keys/ shows, and that encrypted files are derived from. */

/* A program can read the first from /dev/attestation/keys/, so files have a key apart. The value
 * changes the first byte of the request's key id. */
enum seal_purpose { SEAL_FOR_PROGRAM = 0, SEAL_FOR_FILES = 0xff };

/* Bound to `identity`, a KEYPOLICY bit, and to the application's name. False if the versions are
 * newer than this processor's or this enclave's. */
bool seal_key(uint8_t key[SGX_KEY_SIZE], uint16_t identity, const uint8_t cpu_svn[16],
              uint16_t isv_svn, enum seal_purpose purpose);

/* Two names stand for seal keys, and cannot be written. For the others this is 0. */
uint16_t seal_identity_of(const char *name);

/* False if the program has written no such key. */
bool named_key(uint8_t key[SGX_KEY_SIZE], const char *name);
long set_named_key(const char *name, const uint8_t key[SGX_KEY_SIZE]);

/* Copies the name of the key at `index`. False past the last. */
bool key_name_at(uint64_t index, char name[KEY_NAME_CAPACITY]);

/* reports.c: the content of the files. Each returns its size, or an errno. `content` has room for
 * QUOTE_CAPACITY bytes. */
long read_own_target_info(uint8_t *content);
long read_report(uint8_t *content);
long read_quote(uint8_t *content);
long read_quote_with_profile(uint8_t *content);
