#include "audit/files.h"

#include <asm/stat.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/stat.h>
#include <linux/uio.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/descriptors.h"
#include "audit/verdict.h"
#include "enclave/image_policy.h"
#include "syscall_names.h"

#define NONE 7 /* of the arguments */

/* Where a call has its paths, and what it does to names or sizes. */
static const struct path_call {
    struct {
        uint8_t directory, path;
    } paths[2];
    enum change change;
    uint8_t value; /* a size, or flags */
} path_calls[] = {
    [__NR_open] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_OPEN, 1},
    [__NR_openat] = {{{0, 1}, {NONE, NONE}}, CHANGE_OPEN, 2},
    [__NR_creat] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_OPEN, NONE},
    [__NR_truncate] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_SIZE, 1},
    [__NR_mkdir] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_MKDIR, NONE},
    [__NR_mkdirat] = {{{0, 1}, {NONE, NONE}}, CHANGE_MKDIR, NONE},
    [__NR_rmdir] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_REMOVE, NONE},
    [__NR_unlink] = {{{NONE, 0}, {NONE, NONE}}, CHANGE_REMOVE, NONE},
    [__NR_unlinkat] = {{{0, 1}, {NONE, NONE}}, CHANGE_REMOVE, 2},
    [__NR_rename] = {{{NONE, 0}, {NONE, 1}}, CHANGE_RENAME, NONE},
    [__NR_renameat] = {{{0, 1}, {2, 3}}, CHANGE_RENAME, NONE},
    [__NR_renameat2] = {{{0, 1}, {2, 3}}, CHANGE_RENAME, 4},
    [__NR_link] = {{{NONE, 0}, {NONE, 1}}, CHANGE_LINK, NONE},
    [__NR_linkat] = {{{0, 1}, {2, 3}}, CHANGE_LINK, 4},
    [__NR_symlink] = {{{NONE, 1}, {NONE, 0}}, CHANGE_SYMLINK, NONE},
    [__NR_symlinkat] = {{{1, 2}, {NONE, 0}}, CHANGE_SYMLINK, NONE},
#define AT_PATH {{{NONE, 0}, {NONE, NONE}}, NO_CHANGE, NONE}
    [__NR_access] = AT_PATH,
    [__NR_readlink] = AT_PATH,
    [__NR_chdir] = AT_PATH,
    [__NR_chmod] = AT_PATH,
    [__NR_chown] = AT_PATH,
    [__NR_lchown] = AT_PATH,
    [__NR_utime] = AT_PATH,
    [__NR_utimes] = AT_PATH,
#define AT_DIRECTORY {{{0, 1}, {NONE, NONE}}, NO_CHANGE, NONE}
    [__NR_faccessat] = AT_DIRECTORY,
    [__NR_faccessat2] = AT_DIRECTORY,
    [__NR_readlinkat] = AT_DIRECTORY,
    [__NR_fchmodat] = AT_DIRECTORY,
    [__NR_fchownat] = AT_DIRECTORY,
    [__NR_futimesat] = AT_DIRECTORY,
    [__NR_utimensat] = AT_DIRECTORY,
    [__NR_fchown] = {{{0, NONE}, {NONE, NONE}}, NO_CHANGE, NONE},
};

static int directory_of(const struct call *call, int index) {
    uint8_t argument = path_calls[call->number].paths[index].directory;
    return argument == NONE ? AT_FDCWD : (int)call->arguments[argument];
}

static const char *path_of(const struct call *call, int index) {
    uint8_t argument = path_calls[call->number].paths[index].path;
    return argument != NONE && is_staged(call->arguments[argument])
               ? (const char *)call->arguments[argument]
               : "";
}

static uint64_t value_of(const struct call *call) {
    uint8_t argument = path_calls[call->number].value;
    return call->number == __NR_creat   ? O_CREAT | O_TRUNC | O_WRONLY
           : call->number == __NR_rmdir ? AT_REMOVEDIR
           : argument == NONE           ? 0
                                        : call->arguments[argument];
}

bool is_mirrored(const char *path) {
    if (path[0] != '/' || !path[1]) {
        return true;
    }
    if (lies_in(path, "/proc") || lies_in(path, "/sys") || lies_in(path, "/dev")) {
        return false;
    }
    for (const struct path_rule *rule = path_rules; rule < path_rules_end; rule++) {
        if (rule->protection == PATH_ALLOWED &&
            (lies_in(path, rule_path(rule)) || lies_in(rule_path(rule), path))) {
            return true;
        }
    }
    return lies_in(fixed_working_directory(), path);
}

long same_in_both(uint64_t number, const char *path, long result) {
    long recorded = advised(ADVICE_FILE, result);
    if (result != recorded) {
        unfaithful(
            "the files differ: %s%s%s gave %ld in the recording, and gives %ld in the replay",
            syscall_names[number], path ? " of " : "", path ?: "", recorded, result);
    }
    return result;
}

/* Announces a change. If the advice ends there, a kill has left it in doubt, and the replay must
 * not make it. */
static bool is_in_doubt(void) {
    announce_change();
    return audit.is_replaying && !advice_has_more();
}

static void name_place(struct doubtful_path *place, int directory, const char *path) {
    struct stat status = {};
    host_syscall(__NR_newfstatat, directory, "", &status, AT_EMPTY_PATH);
    place->inode = status.st_ino;
    format(place->text, sizeof place->text, "%s", path);
}

static struct doubt doubt;

[[noreturn]] static void doubt_on_file(int fd, enum change change, uint64_t value,
                                       const struct transfer *transfer) {
    if (!(host_syscall(__NR_fcntl, fd, F_GETFL) & O_ACCMODE)) { /* so the call fails */
        faithful();
    }
    doubt.change = change;
    doubt.value = value;
    name_place(&doubt.paths[0], fd, "");
    faithful_but_for(&doubt, transfer ? transfer->bytes : NULL, transfer ? transfer->size : 0);
}

static uint64_t size_of_file(int fd) {
    struct stat status = {};
    host_syscall(__NR_fstat, fd, &status);
    return status.st_size;
}

long move_on_file(const struct transfer *transfer) {
    int fd = transfer->fd;
    if (transfer->writes && is_in_doubt()) {
        doubt_on_file(fd, CHANGE_WRITE,
                      host_syscall(__NR_fcntl, fd, F_GETFL) & O_APPEND ? size_of_file(fd)
                      : transfer->offset == AT_POSITION
                          ? (uint64_t)host_syscall(__NR_lseek, fd, 0, SEEK_FROM_HERE)
                          : (uint64_t)transfer->offset,
                      transfer);
    }
    long result =
        host_syscall(transfer->writes ? __NR_pwritev2 : __NR_preadv2, fd,
                     (&(struct iovec){transfer->bytes, transfer->size}), 1, transfer->offset);
    return same_in_both(transfer->writes ? __NR_write : __NR_read, NULL, result);
}

static long check_paths(const struct call *call) {
    bool names_two = path_calls[call->number].change != CHANGE_SYMLINK;
    for (int i = 0; i <= names_two; i++) {
        int directory = directory_of(call, i);
        if (directory != AT_FDCWD && path_of(call, i)[0] != '/' &&
            description_of(directory)->kind != FILE_OR_FOLDER) {
            return description_of(directory)->kind == CLOSED ? -EBADF : -ENOTDIR;
        }
        if (!is_mirrored(path_of(call, i))) {
            return -ENOENT;
        }
    }
    return 0;
}

CALL(on_path) {
    enum change change = path_calls[call->number].change;
    long error = check_paths(call);
    if (error) {
        return error;
    }
    if (change == CHANGE_OPEN && !(value_of(call) & (O_CREAT | O_TRUNC))) {
        change = NO_CHANGE;
    }
    if (change != NO_CHANGE && is_in_doubt()) {
        doubt.change = change;
        doubt.value = value_of(call);
        for (int i = 0; i < 2; i++) {
            name_place(&doubt.paths[i], directory_of(call, i), path_of(call, i));
        }
        faithful_but_for(&doubt, NULL, 0);
    }
    return same_in_both(call->number, path_of(call, 0), run_for_real(call));
}

/* The descriptor that a path such as /dev/stdout names, or -1. */
static long descriptor_named(const char *path) {
    static const char *const streams[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        uint64_t fd = i;
        if (strcmp(path, streams[i]) == 0 ||
            (starts_with(path, folders[i]) && parse_number(path + strlen(folders[i]), &fd))) {
            return (long)fd;
        }
    }
    return -1;
}

CALL(open) {
    long named = descriptor_named(path_of(call, 0));
    if (description_of(named)->kind == STANDARD_STREAM) {
        int command = value_of(call) & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD;
        return descriptor_share(host_syscall(__NR_fcntl, named, command, 0), description_of(named));
    }
    if (named >= 0) {
        return refuse(-ENOENT, "opening a descriptor anew by its number");
    }
    return descriptor_add(audit_on_path(call), FILE_OR_FOLDER, false);
}

CALL(on_attributes) {
    const char *path = path_of(call, 0);
    long error = check_paths(call);
    struct stat status;
    if (!error && *path) {
        error = same_in_both(call->number, path,
                             host_syscall(__NR_newfstatat, directory_of(call, 0), path, &status,
                                          AT_SYMLINK_NOFOLLOW));
    }
    if (error) {
        return error;
    }
    return advised(ADVICE_RESULT, !audit.is_replaying && run_for_real(call) < 0) ? -EPERM : 0;
}

CALL(on_file) {
    const uint64_t *given = call->arguments;
    int fd = (int)given[0];
    struct description *file = description_of(fd);
    if (file->kind != FILE_OR_FOLDER) {
        return file->kind == CLOSED ? -EBADF : call->number == __NR_lseek ? -ESPIPE : -EINVAL;
    }
    if (call->number == __NR_lseek && file->is_listed) {
        if (given[1] || (int)given[2] != SEEK_FROM_START) {
            return refuse(-EINVAL, "seeking in a directory, other than to its start");
        }
        bytes_drop(&file->listing, file->listing.size);
        file->is_listed = false;
    }
    /* As on a file system without holes. A copy has other ones than its original. */
    if (call->number == __NR_fallocate && given[1]) {
        return -EOPNOTSUPP;
    }
    if ((call->number == __NR_lseek && (uint32_t)given[2] > SEEK_FROM_END) ||
        (call->number == __NR_fallocate && ((int64_t)given[2] < 0 || (int64_t)given[3] <= 0))) {
        return -EINVAL;
    }
    if ((call->number == __NR_ftruncate || call->number == __NR_fallocate) && is_in_doubt()) {
        doubt_on_file(fd, CHANGE_SIZE,
                      call->number == __NR_ftruncate ? given[1]
                                                     : MAX(size_of_file(fd), given[2] + given[3]),
                      NULL);
    }
    return same_in_both(call->number, NULL, UNINTERRUPTED(run_for_real(call)));
}

/* A replay needs nothing to last. The advice says only whether the disk failed. */
CALL(sync) {
    enum descriptor_kind kind = description_of(call->arguments[0])->kind;
    if (call->number != __NR_sync && kind != FILE_OR_FOLDER) {
        return kind == CLOSED ? -EBADF : -EINVAL;
    }
    baton_give_up();
    long result = audit.is_replaying ? 0 : UNINTERRUPTED(run_for_real(call));
    baton_take(call->thread);
    return advised(ADVICE_RESULT, result < 0) ? -EIO : 0;
}

CALL(lock) {
    const uint64_t *given = call->arguments;
    if (description_of(given[0])->kind != FILE_OR_FOLDER) {
        return -EBADF;
    }
    uint64_t command = call->number == __NR_flock ? given[1] | LOCK_NB
                       : given[1] == F_SETLKW     ? F_SETLK
                       : given[1] == F_OFD_SETLKW ? F_OFD_SETLK
                                                  : given[1];
    long result = same_in_both(call->number, NULL,
                               host_syscall((long)call->number, given[0], command, given[2]));
    return result == -EAGAIN && command != given[1] ? refuse(-EDEADLK, "waiting for a file's lock")
                                                    : result;
}

/* The runtime copies from a view as pages are touched, and keeps its address to itself. */
CALL(view) {
    bool is_private = call->number != __NR_mmap || (call->arguments[3] & MAP_TYPE) == MAP_PRIVATE;
    if (!call->is_internal || !is_private) {
        return refuse(-EACCES, "memory that is shared with another process, or with a file");
    }
    if (call->number == __NR_mmap && description_of(call->arguments[4])->kind != FILE_OR_FOLDER) {
        return -ENODEV;
    }
    return run_for_real(call);
}
