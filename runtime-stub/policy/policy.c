#include "policy/policy.h"

#include "policy/refusal.h"

static const char signal_names[][7] = {
    "",     "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
    "SEGV", "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
    "TTOU", "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS",
};

bool policy_allows_generated_code(void) {
    static const struct refusal refusal = {"generated", "to run generated code", "code",
                                           "generated"};
    return policy_has(POLICY_GENERATED_CODE) || refuse(&refusal, NULL);
}

bool policy_allows_shared_memory(const char *path) {
    static const struct refusal refusal = {"shared", "shared memory, which the host can read",
                                           "memory", "shared"};
    return policy_has(POLICY_SHARED_MEMORY) ||
           refuse(&refusal, policy()->learning_log ? path : NULL);
}

bool policy_allows_sharing_child(void) {
    static const struct refusal refusal = {
        "shared",
        "a new process, which would need a memfd or a shared mapping in the host's memory",
        "memory", "shared"};
    return refuse(&refusal, NULL);
}

bool policy_allows_host_signal(int signal) {
    static const struct refusal refusal = {"signal", "the host's signal", "signals", "allowed"};
    if (policy()->host_signals >> (signal - 1) & 1)
        return true;
    char name[16];
    if (signal < (int)COUNT_OF(signal_names))
        format(name, sizeof name, "SIG%s", signal_names[signal]);
    else
        format(name, sizeof name, "SIG%d", signal);
    return refuse(&refusal, name);
}

bool policy_allows_syscall_group(enum syscall_group group) {
    static const struct refusal refusal = {"syscalls", "the system calls for the host's",
                                           "syscalls", "allowed"};
    static const struct {
        uint32_t flag;
        const char *name;
    } groups[] = {
        [GROUP_QUEUES] = {POLICY_QUEUES, "queues"},
        [GROUP_SEMAPHORES] = {POLICY_SEMAPHORES, "semaphores"},
        [GROUP_KEYRINGS] = {POLICY_KEYRINGS, "keyrings"},
        [GROUP_ADMINISTRATION] = {POLICY_ADMINISTRATION, "administration"},
    };
    return policy_has(groups[group].flag) || refuse(&refusal, groups[group].name);
}

long policy_refuse_syscall(const char *name) {
    static const struct refusal refusal = {.kind = "syscall", .action = "the system call"};
    refuse_with_remedy(&refusal, name,
                       "to allow it, take \"%s\" out of the manifest's [syscalls] denied");
    return -EPERM;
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

bool policy_has_rule_below(const char *directory) {
    const struct path_rule *rules = policy_data(policy()->paths.offset);
    size_t length = strlen(directory);
    for (const struct path_rule *rule = rules; rule < rules + policy()->paths.count; rule++) {
        const char *path = policy_data(rule->path);
        if (rule->protection != PATH_ABSENT && starts_with(path, directory) && path[length] == '/')
            return true;
    }
    return false;
}

bool policy_allows_unnamed_path(const char *path, bool changes, bool opens) {
    static const struct refusal reading = {.kind = "read", .action = "to read"};
    static const struct refusal looking = {.kind = "look", .action = "to read"};
    static const struct refusal writing = {"write", "to change", "files", "allowed"};
    if (changes)
        return refuse(&writing, path);
    return refuse_with_remedy(opens || !policy()->learning_log ? &reading : &looking, path,
                              "to allow it, add to the manifest: [files] trusted = [\"%s\"] "
                              "(or absent; or allowed, if the host may choose what it holds)");
}

#define INCLUDE_REMEDY "it is not measured: build the image with --include %s"

bool policy_allows_unmeasured_code(const char *path) {
    static const struct refusal named = {.kind = "code", .action = "to load code from"};
    static const struct refusal nameless = {"code", "to load code from a file without a path",
                                            "code", "insecure_unmeasured"};
    if (policy_has(POLICY_UNMEASURED_CODE))
        return true;
    return path ? refuse_with_remedy(&named, path, INCLUDE_REMEDY) : refuse(&nameless, NULL);
}

bool policy_allows_exec_outside(const char *path) {
    static const struct refusal refusal = {.kind = "exec", .action = "to execute"};
    return policy_has(POLICY_EXEC_OUTSIDE) || refuse_with_remedy(&refusal, path, INCLUDE_REMEDY);
}
