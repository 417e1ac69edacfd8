/* What stands on the host for a file that has no counterpart there. */
#include "boundary/ocall.h"
#include "boundary/report.h"
#include "files/descriptors.h"
#include "marshal/hooks.h"
#include "policy/policy.h"

/* A program that cannot open such a file falls back to defaults, which the host could so choose. */
static bool must_work(const struct file *file) {
    return !file->operations->host_may_refuse &&
           (policy_has(POLICY_LOCKED) || (file->entry && file->entry->flags & ENTRY_VISIBLE));
}

long open_placeholder(const struct file *file) {
    bool close_on_exec = file->flags & O_CLOEXEC;
    long fd = ocall(OCALL_PLACEHOLDER, close_on_exec, must_work(file), 0);
    if (must_work(file) && (is_error(fd) || fd >= DESCRIPTOR_LIMIT))
        abort_enclave("the host has no descriptor for %s; raise `ulimit -n`", file->path);
    if (is_error(fd))
        return fd == -EMFILE ? -EMFILE : -ENFILE;
    files_note_new_descriptor((int)fd, 0, close_on_exec);
    return fd;
}

long stat_made_up_file(const struct file *file, uint32_t mode, struct stat *status) {
    if (policy_has(POLICY_LOCKED) ||
        host_call(__NR_stat, (uint64_t)file_host_path(file), (uint64_t)status) < 0)
        *status = (struct stat){
            .st_ino = strlen(file->path), .st_nlink = 1, .st_mode = mode, .st_blksize = PAGE_SIZE};
    /* A false type or size could make the program skip the reading. */
    status->st_mode = (mode & S_IFMT) | (status->st_mode & ~S_IFMT);
    status->st_size = 0;
    return 0;
}
