/* Where a file's key comes from. A NULL rule stands for the secret that everyone knows. */
#pragma once
#include "abi/policy.h"
#include "filesystems/encrypted/format.h"

struct file_key {
    uint8_t key[AES_KEY_SIZE];
    union {
        uint32_t check;
        label id; /* version 1 stores no secret id, so one is derived */
    };
};

/* A fresh key id. For a sealed key, also the security versions of this processor and enclave. */
void key_source_create(struct key_source *source, const struct path_rule *rule);

/* False if the key is also open to older microcode, or to an older release of the program. */
bool key_source_is_current(const struct key_source *source, const struct path_rule *rule);

/* Returns 0, NO_KEY_YET or NEWER_KEY. */
long file_key(struct file_key *key, const struct path_rule *rule, const struct preamble *preamble);
