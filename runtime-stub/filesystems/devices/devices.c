/* /dev/random, /dev/urandom and /dev/null, served inside. */
#include <linux/poll.h>

#include "cpu/cpu.h"
#include "files/file.h"
#include "marshal/forward.h"
#include "policy/policy.h"

enum { MEMORY_MAJOR = 1, NULL_MINOR = 3, RANDOM_MINOR = 8, URANDOM_MINOR = 9 };

static long device_open(struct file *file, [[maybe_unused]] unsigned mode) {
    if (file->flags & O_CREAT && file->flags & O_EXCL)
        return -EEXIST;
    if (file->flags & O_DIRECTORY)
        return -ENOTDIR;
    /* The host's device is never read, but unlike a placeholder it works with epoll and ioctl, and
     * for a program that inherits it outside the enclave. */
    bool runs_others = policy_has(POLICY_EXEC_OUTSIDE) || policy()->learning_log;
    int flags = file->flags & (O_ACCMODE | O_CLOEXEC);
    long fd = policy_has(POLICY_LOCKED) && !runs_others
                  ? -1
                  : host_call(__NR_open, (uint64_t)file_host_path(file), flags);
    return fd < 0 ? open_placeholder(file) : fd;
}

static long device_stat(struct file *file, unsigned minor, struct stat *status) {
    stat_made_up_file(file, S_IFCHR | 0666, status);
    status->st_rdev = MEMORY_MAJOR << 8 | minor;
    return 0;
}

static long discard(struct file *, int, const void *, size_t size, uint64_t *) {
    return (long)size;
}

static bool random_serves(const char *path, const struct path_rule *) {
    return strcmp(path, "/dev/urandom") == 0 || strcmp(path, "/dev/random") == 0;
}

static long random_stat(struct file *file, int, struct stat *status) {
    bool is_random = strcmp(file_host_path(file), "/dev/random") == 0;
    return device_stat(file, is_random ? RANDOM_MINOR : URANDOM_MINOR, status);
}

static long random_read(struct file *, int, void *buffer, size_t size, uint64_t) {
    random_fill(buffer, size);
    return (long)size;
}

/* The processor's generator needs no seeding, whatever the host's does. */
static unsigned random_ready(struct file *) {
    return POLLIN | POLLRDNORM;
}

static long random_ioctl(struct file *, const uint64_t arguments[6]) {
    return policy_has(POLICY_LOCKED) ? -EINVAL : forward_unhooked(__NR_ioctl, arguments);
}

const struct file_operations random_operations = {
    .serves = random_serves,
    .host_may_describe = true,
    .open = device_open,
    .stat = random_stat,
    .read = random_read,
    .write = discard,
    .ready = random_ready,
    .ioctl = random_ioctl,
};

/* The host could read all that is written to its own /dev/null. */
static bool null_serves(const char *path, const struct path_rule *) {
    return policy_has(POLICY_LOCKED) && strcmp(path, "/dev/null") == 0;
}

static long null_stat(struct file *file, int, struct stat *status) {
    return device_stat(file, NULL_MINOR, status);
}

static long null_read(struct file *, int, void *, size_t, uint64_t) {
    return 0;
}

const struct file_operations null_operations = {
    .serves = null_serves,
    .host_may_describe = true,
    .open = device_open,
    .stat = null_stat,
    .read = null_read,
    .write = discard,
    .ready = always_ready,
};
