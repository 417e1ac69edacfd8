/* Seal keys, and the keys that a program has written. */
#include "boundary/arena.h"
#include "boundary/enclu.h"
#include "crypto/crypto.h"
#include "filesystems/attestation/attestation.h"
#include "policy/policy.h"
#include "state/process.h"

/* The masks of Intel's SDK. They leave out of the key those attributes that a new processor or a
 * new loader might change. */
#define SEALED_ATTRIBUTES 0xff0000000000000bULL
#define SEALED_MISCSELECT 0xf0000000

static const struct {
    const char *name;
    uint16_t identity;
} seal_keys[] = {{"_sgx_mrenclave", KEYPOLICY_MRENCLAVE}, {"_sgx_mrsigner", KEYPOLICY_MRSIGNER}};

struct lock attestation_lock;

struct attestation *attestation_state(void) {
    struct process *process = current_process();
    if (!process->attestation)
        process->attestation = arena_require(sizeof(struct attestation));
    return process->attestation;
}

bool seal_key(uint8_t key[SGX_KEY_SIZE], uint16_t identity, const uint8_t cpu_svn[16],
              uint16_t isv_svn, enum seal_purpose purpose) {
    struct sgx_keyrequest request = {.key_name = KEYNAME_SEAL,
                                     .key_policy = identity,
                                     .isv_svn = isv_svn,
                                     .attribute_mask.flags = SEALED_ATTRIBUTES,
                                     .miscmask = SEALED_MISCSELECT};
    const char *application = policy_data(policy()->application_name);
    sha256(request.key_id, application, policy()->application_name ? strlen(application) : 0);
    request.key_id[0] ^= purpose;
    memcpy(request.cpu_svn, cpu_svn, sizeof request.cpu_svn);
    return enclu_get_key(key, &request) == 0;
}

uint16_t seal_identity_of(const char *name) {
    for (size_t i = 0; i < COUNT_OF(seal_keys); i++)
        if (strcmp(seal_keys[i].name, name) == 0)
            return seal_keys[i].identity;
    return 0;
}

/* The key of that name, or else the first free place, or NULL. Keys are never removed. */
static struct named_key *place_of(struct attestation *state, const char *name) {
    for (size_t i = 0; i < NAMED_KEY_LIMIT; i++)
        if (!state->keys[i].name[0] || strcmp(state->keys[i].name, name) == 0)
            return &state->keys[i];
    return NULL;
}

bool named_key(uint8_t key[SGX_KEY_SIZE], const char *name) {
    if (seal_identity_of(name)) {
        struct sgx_report own;
        enclu_report(&own, NULL, NULL);
        return seal_key(key, seal_identity_of(name), own.body.cpu_svn, own.body.isv_svn,
                        SEAL_FOR_PROGRAM);
    }
    SCOPED_LOCK(&attestation_lock);
    const struct named_key *place = place_of(attestation_state(), name);
    bool found = place && place->name[0];
    if (found)
        memcpy(key, place->key, SGX_KEY_SIZE);
    return found;
}

long set_named_key(const char *name, const uint8_t key[SGX_KEY_SIZE]) {
    SCOPED_LOCK(&attestation_lock);
    struct named_key *place = place_of(attestation_state(), name);
    if (place) {
        format(place->name, sizeof place->name, "%s", name);
        memcpy(place->key, key, SGX_KEY_SIZE);
    }
    return place ? 0 : -ENOSPC;
}

bool key_name_at(uint64_t index, char name[KEY_NAME_CAPACITY]) {
    SCOPED_LOCK(&attestation_lock);
    const struct attestation *state = attestation_state();
    const char *found = "";
    if (index < COUNT_OF(seal_keys))
        found = seal_keys[index].name;
    else if (index - COUNT_OF(seal_keys) < NAMED_KEY_LIMIT)
        found = state->keys[index - COUNT_OF(seal_keys)].name;
    return format(name, KEY_NAME_CAPACITY, "%s", found) > 0;
}
