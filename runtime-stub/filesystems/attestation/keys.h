/* The keys that /dev/attestation/keys/ shows, and that encrypted files are derived from. */
#pragma once
#include "filesystems/attestation/attestation.h"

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
