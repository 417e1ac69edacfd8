/* The manifest's rules on paths, for the loader's conveniences. The enclave enforces them itself.
 */
#pragma once
#include "abi/manifest.h"
#include "abi/policy.h"
#include "base/base.h"

/* Call it once the enclave is built, since the signature has then vouched for the offsets. */
void image_policy_find(void);

extern const struct manifest *image_manifest;
extern const struct path_rule *path_rules, *path_rules_end;

/* The text of a path then names another place than the rules do. */
extern bool has_changed_root;

extern uint32_t shuffle_interval_ms; /* 0 unless the image shuffles */

/* Empty if the host chooses it. */
const char *fixed_working_directory(void);

/* Empty unless the image is learning. */
const char *learning_log(void);
/* Where the host may add no argument, a user may still type the command as it runs outside. */
char **without_repeated_arguments(char **arguments);
/* See `default_variables` in abi/policy.h. */
const char *default_variables(void);

const char *rule_path(const struct path_rule *rule);
const char *rule_key_name(const struct path_rule *rule);
/* The most specific rule that covers an absolute path, or NULL. */
const struct path_rule *rule_for(const char *path);
bool has_rule(bool (*matches)(const struct path_rule *rule));

static inline bool is_temporary(const struct path_rule *rule) {
    return rule->key_binding == KEY_TEMPORARY;
}

/* Whether `path` is `top` or lies below it. */
bool lies_in(const char *path, const char *top);
