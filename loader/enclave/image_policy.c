#include "enclave/image_policy.h"

#include "enclave/image_file.h"

const struct manifest *image_manifest;
const struct path_rule *path_rules, *path_rules_end;
bool has_changed_root;
uint32_t shuffle_interval_ms;

static const char *policy;

/* The first version's policy ends before these. */
static const struct policy *later_members(void) {
    static const struct policy none;
    return image_manifest->version > 1 ? (const struct policy *)policy : &none;
}

void image_policy_find(void) {
    for (size_t i = 0; i < image.segment_count; i++) {
        if (image.segments[i].address == MANIFEST_BASE) {
            const char *bytes = (const char *)image.bytes + image.segments[i].file_offset;
            image_manifest = (const struct manifest *)bytes;
            policy = bytes + image_manifest->policy;
            struct policy_list paths = ((const struct policy *)policy)->paths;
            path_rules = (const struct path_rule *)(policy + paths.offset);
            path_rules_end = path_rules + paths.count;
            shuffle_interval_ms = later_members()->shuffle_interval_ms;
        }
    }
}

const char *fixed_working_directory(void) {
    uint32_t offset = ((const struct policy *)policy)->working_directory;
    return offset ? policy + offset : "";
}

const char *learning_log(void) {
    uint32_t offset = ((const struct policy *)policy)->learning_log;
    return offset ? policy + offset : "";
}

char **without_repeated_arguments(char **arguments) {
    const struct policy *rules = (const struct policy *)policy;
    const uint32_t *fixed = (const uint32_t *)(policy + rules->fixed_arguments.offset);
    size_t count = 0;
    while (count < rules->fixed_arguments.count && arguments[count] &&
           strcmp(arguments[count], policy + fixed[count]) == 0) {
        count++;
    }
    bool may_add = rules->flags & POLICY_ANY_ARGUMENT || rules->allowed_arguments.count;
    bool repeats = count == rules->fixed_arguments.count && !arguments[count];
    return repeats && !may_add ? arguments + count : arguments;
}

const char *rule_key_name(const struct path_rule *rule) {
    return policy + rule->key_name;
}

const char *default_variables(void) {
    uint32_t offset = later_members()->default_variables;
    return offset ? policy + offset : "";
}

const char *rule_path(const struct path_rule *rule) {
    return policy + rule->path;
}

bool lies_in(const char *path, const char *top) {
    return starts_with(path, top) && (!path[strlen(top)] || path[strlen(top)] == '/');
}

const struct path_rule *rule_for(const char *path) {
    for (const struct path_rule *rule = path_rules; rule < path_rules_end; rule++) {
        if (lies_in(path, rule_path(rule)) && (rule->is_tree || !path[rule->length])) {
            return rule;
        }
    }
    return NULL;
}

bool has_rule(bool (*matches)(const struct path_rule *rule)) {
    const struct path_rule *rule = path_rules;
    while (rule < path_rules_end && !matches(rule)) {
        rule++;
    }
    return rule < path_rules_end;
}
