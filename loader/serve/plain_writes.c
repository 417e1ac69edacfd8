#include "serve/plain_writes.h"

#include <linux/fcntl.h>
#include <linux/limits.h>

#include "enclave/image_policy.h"

#define NONE 0xff
#define LINK_LIMIT 40

/* Which arguments name the file that gets content. A row of zeros is no such call. */
static const struct writing_call {
    uint8_t directory, path, flags;
} writing_calls[] = {
    [__NR_open] = {NONE, 0, 1},      [__NR_creat] = {NONE, 0, NONE},
    [__NR_openat] = {0, 1, 2},       [__NR_openat2] = {0, 1, 2},
    [__NR_rename] = {NONE, 1, NONE}, [__NR_renameat] = {2, 3, NONE},
    [__NR_renameat2] = {2, 3, NONE}, [__NR_link] = {NONE, 1, NONE},
    [__NR_linkat] = {2, 3, NONE},    [__NR_symlink] = {NONE, 1, NONE},
    [__NR_symlinkat] = {1, 2, NONE},
};

static bool is_lasting(const struct path_rule *rule) {
    return rule && rule->protection == PATH_ENCRYPTED && !is_temporary(rule);
}

static bool real_path(int directory, const char *path, int flags, char real[PATH_MAX]) {
    long fd = host_syscall(__NR_openat, directory, path, O_PATH | O_CLOEXEC | flags);
    if (fd < 0) {
        return false;
    }
    char link[48];
    format(link, sizeof link, "/proc/thread-self/fd/%ld", fd);
    long length = host_syscall(__NR_readlink, link, real, PATH_MAX - 1);
    host_syscall(__NR_close, fd);
    real[MAX(length, 0)] = '\0';
    return length > 0;
}

static const char *last_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && name[-1] != '/') {
        name--;
    }
    return name;
}

/* Resolves all but the last name. `path` may be `real`. */
static bool real_place(int directory, const char *path, char real[PATH_MAX]) {
    char name[NAME_MAX + 1];
    format(name, sizeof name, "%s", last_name(path));
    char parent[PATH_MAX];
    format(parent, sizeof parent, "%.*s.", (int)(last_name(path) - path), path);
    if (!real_path(directory, parent, 0, real)) {
        return false;
    }
    format(real + strlen(real), PATH_MAX - strlen(real), "/%s", name);
    return true;
}

/* As real_path, for a file that need not exist yet. The kernel makes it at the end of any links. */
static bool real_destination(int directory, const char *path, int flags, char real[PATH_MAX]) {
    if (real_path(directory, path, flags, real)) {
        return true;
    }
    bool is_found = real_place(directory, path, real);
    for (int links = 0; is_found && !(flags & O_NOFOLLOW) && links < LINK_LIMIT; links++) {
        char target[PATH_MAX];
        long length = host_syscall(__NR_readlink, real, target, sizeof target - 1);
        if (length <= 0) {
            break;
        }
        target[length] = '\0';
        size_t kept = target[0] == '/' ? 0 : last_name(real) - real;
        format(real + kept, PATH_MAX - kept, "%s", target);
        is_found = real_place(AT_FDCWD, real, real);
    }
    return is_found;
}

/* The path by which the enclave would have encrypted the file at `real`, if there is one. */
static bool encrypted_spelling(const char *real, char spelling[PATH_MAX]) {
    for (const struct path_rule *rule = path_rules; rule < path_rules_end; rule++) {
        char top[PATH_MAX];
        if (is_lasting(rule) && real_path(AT_FDCWD, rule_path(rule), 0, top) &&
            lies_in(real, top)) {
            format(spelling, PATH_MAX, "%s%s", rule_path(rule), real + strlen(top));
            return is_lasting(rule_for(spelling));
        }
    }
    return false;
}

long refuse_plain_write(uint64_t number, const uint64_t *arguments) {
    const struct writing_call *call =
        number < COUNT_OF(writing_calls) ? &writing_calls[number] : NULL;
    if (!call || !call->flags || has_changed_root) {
        return 0;
    }
    uint64_t flags = call->flags != NONE    ? arguments[call->flags]
                     : number == __NR_creat ? O_WRONLY
                                            : O_WRONLY | O_NOFOLLOW;
    if (number == __NR_openat2) {
        flags = flags >= LOWEST_PAGE ? *(const uint64_t *)flags : O_RDONLY;
    }
    int directory = call->directory == NONE ? AT_FDCWD : (int)arguments[call->directory];
    const char *path = (const char *)arguments[call->path];
    char real[PATH_MAX];
    char spelling[PATH_MAX];
    if ((uint64_t)path < LOWEST_PAGE || !(flags & O_ACCMODE) || !has_rule(is_lasting) ||
        !real_destination(directory, path, (int)flags & O_NOFOLLOW, real) ||
        !encrypted_spelling(real, spelling)) {
        return 0;
    }
    message("refused to write %s: a link of the host's leads into an encrypted directory, where it "
            "would be stored in plain; name it as %s, or give the manifest the path without links",
            path, spelling);
    return -EPERM;
}
