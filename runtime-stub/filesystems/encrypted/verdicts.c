#include "filesystems/encrypted/verdicts.h"

#include "boundary/report.h"
#include "policy/policy.h"

static const struct {
    long verdict;
    const char *words;
} causes[] = {
    {WRONG_KEY, "does not decrypt: it was written under another key; use the key, or the signer, "
                "application name and machine, that wrote it"},
    {WRONG_KEY_OR_DAMAGED, "does not decrypt: it is of format 1, and has another key or is "
                           "damaged; try the key that wrote it, and then a backup"},
    {NEWER_KEY, "does not decrypt: a later application.version wrote it, or a processor with other "
                "microcode; use that version, on that machine"},
    {NEWER_FORMAT, "has a later format than this image reads; build it with a later sgxrewrite"},
    {NOT_ENCRYPTED, "is not encrypted, or has lost its header; put plain files in with `sgxrewrite "
                    "encrypt` or through an image"},
    {MISPLACED, "was not written under this name: it was moved outside the enclave (format 1 binds "
                "the whole path), or a .sgxrwenc file above it is missing or damaged; put it back"},
    {DAMAGED, "is damaged: it was changed outside the enclave; keep it, and restore a backup"},
};

static const char *words_for(long result) {
    for (size_t i = 0; result < 0 && i < COUNT_OF(causes); i++)
        if (causes[i].verdict == result)
            return causes[i].words;
    return NULL;
}

bool is_verdict(long result) {
    return words_for(result);
}

long explain(const char *path, long result) {
    const struct path_rule *rule = result == NO_KEY_YET ? policy_path_rule(path) : NULL;
    if (rule)
        report("%s/ has no key yet; write 16 bytes to /dev/attestation/keys/%s first",
               (const char *)policy_data(rule->path), (const char *)policy_data(rule->key_name));
    else if (is_verdict(result))
        report("%s %s", path, words_for(result));
    else
        return result;
    return rule ? -EACCES : -EIO;
}
