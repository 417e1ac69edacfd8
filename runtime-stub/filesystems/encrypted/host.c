#include "filesystems/encrypted/host.h"

#include "files/descriptors.h"
#include "policy/policy.h"

long host_open(const char *path, int flags, unsigned mode) {
    /* O_NONBLOCK, since the host may have put a FIFO there, whose open would wait. */
    return host_call(__NR_openat, AT_FDCWD, (uint64_t)path, flags | O_NONBLOCK, mode);
}

void host_close(long fd) {
    if (fd >= 0)
        sys_close(__NR_close, (const uint64_t[6]){fd});
}

long host_fstat(int fd, struct stat *status) {
    return host_call(__NR_newfstatat, fd, (uint64_t)"", (uint64_t)status, AT_EMPTY_PATH);
}

long host_stat(const char *path, bool follow, struct stat *status) {
    return host_call(follow ? __NR_stat : __NR_lstat, (uint64_t)path, (uint64_t)status);
}

void host_restore_status(int fd, const struct stat *status) {
    const uint64_t times[] = {status->st_atime, status->st_atime_nsec, status->st_mtime,
                              status->st_mtime_nsec};
    host_call(__NR_utimensat, fd, 0, (uint64_t)times);
    if (status->st_mode & (S_ISUID | S_ISGID))
        host_call(__NR_fchmod, fd, status->st_mode & ~S_IFMT);
}

long host_sync_parent(const char *path) {
    if (is_temporary(policy_path_rule(path)))
        return 0;
    char parent[PATH_MAX];
    format(parent, last_component(path) - path + 1, "%s", path);
    long fd = host_open(parent, O_DIRECTORY | O_CLOEXEC, 0);
    long result = fd < 0 ? 0 : host_call(__NR_fsync, fd);
    host_close(fd);
    return result == -EINVAL ? 0 : result; /* some file systems sync no directory */
}

const char *descriptor_path(char path[DESCRIPTOR_PATH_CAPACITY], int fd) {
    format(path, DESCRIPTOR_PATH_CAPACITY, "/proc/thread-self/fd/%d", fd);
    return fd == AT_FDCWD ? "/proc/thread-self/cwd" : path;
}

bool host_path_leads_to(const char *path, const struct stat *status) {
    struct stat found;
    return host_stat(path, true, &found) == 0 && is_same_on_host(&found, status);
}
