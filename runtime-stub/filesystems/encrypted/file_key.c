#include "filesystems/encrypted/file_key.h"

#include "boundary/enclu.h"
#include "cpu/cpu.h"
#include "filesystems/attestation/attestation.h"
#include "policy/policy.h"
#include "state/process.h"

/* A KEYPOLICY bit, or 0 for a secret that is not sealed. */
static uint16_t sealed_to(const struct path_rule *rule) {
    if (!rule || is_temporary(rule))
        return 0;
    if (rule->key_binding == KEY_NAMED)
        return seal_identity_of(policy_data(rule->key_name));
    return rule->key_binding == KEY_ENCLAVE ? KEYPOLICY_MRENCLAVE : KEYPOLICY_MRSIGNER;
}

void key_source_create(struct key_source *source, const struct path_rule *rule) {
    struct sgx_report own = {};
    if (sealed_to(rule))
        enclu_report(&own, NULL, NULL);
    *source = (struct key_source){.isv_svn = own.body.isv_svn};
    memcpy(source->cpu_svn, own.body.cpu_svn, sizeof source->cpu_svn);
    random_fill(source->key_id, sizeof source->key_id);
}

bool key_source_is_current(const struct key_source *source, const struct path_rule *rule) {
    struct key_source current;
    key_source_create(&current, rule);
    return source->isv_svn == current.isv_svn &&
           memcmp(source->cpu_svn, current.cpu_svn, sizeof current.cpu_svn) == 0;
}

long file_key(struct file_key *key, const struct path_rule *rule, const struct preamble *preamble) {
    const struct key_source *source = &preamble->key_source;
    bool is_format_1 = preamble->version == 1;
    uint8_t secret[SGX_KEY_SIZE] = {};
    if (sealed_to(rule)) {
        if (!seal_key(secret, sealed_to(rule), source->cpu_svn, source->isv_svn,
                      is_format_1 ? SEAL_FOR_PROGRAM : SEAL_FOR_FILES))
            return NEWER_KEY;
    } else if (is_temporary(rule)) {
        derive_key(secret, sizeof secret, current_process()->family_key, FAMILY_KEY_SIZE,
                   "sgxrewrite temporary directory", &rule->path, sizeof rule->path);
    } else if (rule && !named_key(secret, policy_data(rule->key_name))) {
        return NO_KEY_YET;
    }
    derive_key(key, sizeof *key, secret, sizeof secret,
               is_format_1 ? "sgxrewrite encrypted file" : "sgxrewrite encrypted file 2",
               source->key_id, sizeof source->key_id);
    return 0;
}
