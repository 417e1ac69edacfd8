#include "host/temporary_folder.h"

#include <asm/stat.h>
#include <linux/fcntl.h>
#include <linux/limits.h>

#include "base/folders.h"
#include "enclave/image_policy.h"
#include "host/hidden_descriptors.h"

#define BASE_VARIABLE "SGXREWRITE_TMPDIR"
#define FOLDER_PREFIX "sgxrewrite-run-"
#define OPEN_FOLDER (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define CREATION_TRIES 16
#define FOLDER_MODE 0711
#define NAME_DIGITS 8

/* The operations of flock(2). */
enum { SHARED = 1, EXCLUSIVE_AT_ONCE = 2 | 4 };

struct temporary_names temporary_names;

static char folder[PATH_MAX];

static const char *base_path(void) {
    const char *path = environment_value(BASE_VARIABLE);
    return path && *path ? path : "/tmp";
}

static void name_folder(void) {
    format(folder, sizeof folder, "%s/" FOLDER_PREFIX "%08lx", base_path(), temporary_names.outer);
}

/* Short, since a socket's whole path has 107 bytes. */
static size_t top_of(char *path, size_t capacity, const struct path_rule *rule) {
    return format(path, capacity, "%s/%012lx%ld", folder, temporary_names.inner, rule - path_rules);
}

/* The mode tells it from a folder that a user happened to name so. */
static bool remove_if_unused(int base, const char *name) {
    long fd = host_syscall(__NR_openat, base, name, OPEN_FOLDER);
    struct stat status = {};
    bool is_unused = fd >= 0 && host_syscall(__NR_fstat, fd, &status) == 0 &&
                     (status.st_mode & 0777) == FOLDER_MODE &&
                     status.st_uid == host_syscall(__NR_geteuid) &&
                     host_syscall(__NR_flock, fd, EXCLUSIVE_AT_ONCE) == 0;
    if (is_unused) {
        empty_folder((int)fd);
        host_syscall(__NR_unlinkat, base, name, AT_REMOVEDIR);
    }
    host_syscall(__NR_close, fd);
    return is_unused;
}

static bool is_folder_name(const char *name) {
    if (!starts_with(name, FOLDER_PREFIX)) {
        return false;
    }
    const char *digits = name + strlen(FOLDER_PREFIX), *end = digits;
    while ((*end >= '0' && *end <= '9') || (*end >= 'a' && *end <= 'f')) {
        end++;
    }
    return !*end && end - digits == NAME_DIGITS;
}

static bool sweep_entry(int base, const char *name, [[maybe_unused]] void *context) {
    return is_folder_name(name) && remove_if_unused(base, name);
}

static long make_directory(const char *path, unsigned mode) {
    long result = host_syscall(__NR_mkdir, path, 0700);
    return result ?: host_syscall(__NR_chmod, path, mode);
}

/* ENOENT or EEXIST may only mean that another run's sweep came before the lock, or took the name.
 */
static long try_to_create(void) {
    host_syscall(__NR_getrandom, &temporary_names, sizeof temporary_names, 0);
    temporary_names.outer = (uint32_t)temporary_names.outer | 1;
    temporary_names.inner >>= 16;
    name_folder();
    long result = make_directory(folder, FOLDER_MODE);
    long fd = result ?: host_syscall(__NR_open, folder, OPEN_FOLDER);
    if (fd < 0) {
        return fd;
    }
    result = host_syscall(__NR_flock, fd, SHARED);
    for (const struct path_rule *rule = path_rules; !result && rule < path_rules_end; rule++) {
        char top[PATH_MAX];
        top_of(top, sizeof top, rule);
        result = is_temporary(rule) ? make_directory(top, 01777) : 0;
    }
    if (result < 0) {
        host_syscall(__NR_close, fd);
    }
    return result ?: hidden_adopt(HIDDEN_TEMPORARY, (int)fd);
}

void temporary_folder_create(void) {
    if (!has_rule(is_temporary)) {
        return;
    }
    if (base_path()[0] != '/') {
        fail(BASE_VARIABLE ": \"%s\" is not an absolute path; start it with /", base_path());
    }
    long base = host_syscall(__NR_open, base_path(), O_DIRECTORY | O_CLOEXEC);
    visit_folder((int)base, sweep_entry, NULL);
    host_syscall(__NR_close, base);
    long result = try_to_create();
    for (int i = 0; i < CREATION_TRIES && (result == -ENOENT || result == -EEXIST); i++) {
        result = try_to_create();
    }
    if (result < 0) {
        fail("%s: cannot make a folder there for the manifest's files.temporary: %s; "
             "set " BASE_VARIABLE " to a directory that you can write",
             base_path(), error_text(result));
    }
}

void temporary_folder_join(void) {
    if (temporary_names.outer) {
        name_folder();
    }
}

void temporary_folder_leave(void) {
    if (folder[0]) {
        hidden_close(HIDDEN_TEMPORARY);
        remove_if_unused(AT_FDCWD, folder);
    }
}

size_t temporary_path_on_host(char *result, size_t capacity, const char *path) {
    const struct path_rule *rule = path[0] == '/' ? rule_for(path) : NULL;
    if (!rule || !is_temporary(rule) || has_changed_root) {
        return 0;
    }
    char top[PATH_MAX];
    size_t length = top_of(top, sizeof top, rule) + strlen(path + rule->length);
    format(result, capacity, "%s%s", top, path + rule->length);
    return length;
}

size_t temporary_path_inside(char *result, size_t capacity, const char *host_path) {
    for (const struct path_rule *rule = path_rules; rule < path_rules_end; rule++) {
        char top[PATH_MAX];
        size_t length = is_temporary(rule) ? top_of(top, sizeof top, rule) : 0;
        if (length && lies_in(host_path, top)) {
            format(result, capacity, "%s%s", rule_path(rule), host_path + length);
            return rule->length + strlen(host_path + length);
        }
    }
    return 0;
}
