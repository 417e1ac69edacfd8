#include "policy/policy.h"

#include "boundary/ocall.h"

bool refuse_subject(enum refusal cause, const void *subject, size_t size) {
    SCOPED_STAGING();
    ocall(OCALL_REFUSAL, cause, subject ? staging_push(subject, size) : 0, size);
    return policy()->learning_log;
}

bool refuse(enum refusal cause, const char *subject) {
    return refuse_subject(cause, subject, subject ? strlen(subject) : 0);
}

bool policy_allows_generated_code(void) {
    return policy_has(POLICY_GENERATED_CODE) || refuse(REFUSED_GENERATED_CODE, NULL);
}

bool policy_allows_shared_memory(const char *path) {
    return policy_has(POLICY_SHARED_MEMORY) ||
           refuse(REFUSED_SHARED_MEMORY, policy()->learning_log ? path : NULL);
}

bool policy_allows_host_signal(int signal) {
    return policy()->host_signals >> (signal - 1) & 1 ||
           refuse_subject(REFUSED_SIGNAL, &signal, sizeof signal);
}

bool policy_allows_syscall_group(enum syscall_group group) {
    return policy_has(POLICY_QUEUES << (group - GROUP_QUEUES)) ||
           refuse_subject(REFUSED_SYSCALL_GROUP, &group, sizeof group);
}

const struct path_rule *policy_path_rule(const char *path) {
    const struct path_rule *rules = policy_data(policy()->paths.offset);
    size_t length = policy()->paths.count && path[1] ? strlen(path) : 0;
    for (const struct path_rule *rule = rules; rule < rules + policy()->paths.count; rule++) {
        bool is_tree = rule->is_tree || rule->protection == PATH_ABSENT;
        bool ends_well = rule->length == length ||
                         (is_tree && rule->length < length && path[rule->length] == '/');
        if (ends_well && memcmp(path, policy_data(rule->path), rule->length) == 0)
            return rule;
    }
    return NULL;
}

bool policy_has_rule_below(const char *directory, unsigned protections) {
    const struct path_rule *rules = policy_data(policy()->paths.offset);
    size_t length = strlen(directory);
    for (const struct path_rule *rule = rules; rule < rules + policy()->paths.count; rule++) {
        const char *path = policy_data(rule->path);
        bool lies_below = !directory[1] || (starts_with(path, directory) && path[length] == '/');
        if (lies_below && protections >> rule->protection & 1)
            return true;
    }
    return false;
}

bool policy_allows_unmeasured_code(const char *path) {
    return policy_has(POLICY_UNMEASURED_CODE) || refuse(REFUSED_CODE, path);
}

bool policy_allows_exec_outside(const char *path) {
    return policy_has(POLICY_EXEC_OUTSIDE) || refuse(REFUSED_EXEC, path);
}
