/* What the manifest allows. Each check reports its own refusal, and the line that would mend it. */
#pragma once
#include "abi/policy.h"
#include "abi/refusal.h"
#include "state/enclave.h"

static inline const struct policy *policy(void) {
    return (const struct policy *)(MANIFEST_BASE + manifest()->policy);
}

static inline const void *policy_data(uint32_t offset) {
    return (const char *)policy() + offset;
}

static inline bool policy_has(uint32_t flag) {
    return policy()->flags & flag;
}

/* A program that runs outside, as a child may while learning, could not use a sealed pipe. */
static inline bool policy_seals_pipes(void) {
    return policy_has(POLICY_LOCKED) && !policy_has(POLICY_EXEC_OUTSIDE) && !policy()->learning_log;
}

/* Has the loader say what was refused; the subject may be NULL. Returns true if the image is
 * learning, so that the loader logs it instead, and it is allowed. */
bool refuse_subject(enum refusal cause, const void *subject, size_t size);
/* The same, for a subject that is text. */
bool refuse(enum refusal cause, const char *subject);

bool policy_allows_generated_code(void);
/* `path` is that of the mapped file, or NULL. */
bool policy_allows_shared_memory(const char *path);
bool policy_allows_host_signal(int signal);

static inline bool policy_denies_syscall(uint64_t number) {
    return number < 64 * COUNT_OF(policy()->denied_syscalls) &&
           (policy()->denied_syscalls[number / 64] >> (number % 64) & 1);
}

bool policy_allows_syscall_group(enum syscall_group group);

/* NUL-ended strings in the arena: the arguments, then the environment. */
struct start_strings {
    char *bytes;
    size_t size, argument_count, environment_count;
};

/* There must be room. `count` is that of the arguments or that of the environment. */
void start_strings_append(struct start_strings *strings, const char *text, size_t *count);

/* Turns what the host sent at the first start, from argv[1] on, into what the program gets, with
 * `path` as argv[0]. It allocates `bytes` anew. Ends the enclave if an argument is refused. */
void policy_filter_start_strings(struct start_strings *strings, const char *path);

/* The most specific rule that covers a normal, absolute path, or NULL. */
const struct path_rule *policy_path_rule(const char *path);
/* `protections` has a bit for each that counts. */
#define PRESENT_PATHS (1 << PATH_ALLOWED | 1 << PATH_ENCRYPTED)
bool policy_has_rule_below(const char *directory, unsigned protections);

static inline bool is_temporary(const struct path_rule *rule) {
    return rule && rule->key_binding == KEY_TEMPORARY;
}

/* For a host file, to be mapped as code or to be executed. */
bool policy_allows_unmeasured_code(const char *path);
bool policy_allows_exec_outside(const char *path);
