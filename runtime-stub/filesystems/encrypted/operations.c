/* Encrypted files as the descriptor table sees them. */
#include <linux/falloc.h>
#include <linux/fs.h>

#include "boundary/report.h"
#include "files/replacing.h"
#include "filesystems/encrypted/file_key.h"
#include "filesystems/encrypted/host.h"
#include "filesystems/encrypted/mappings.h"
#include "filesystems/encrypted/names.h"
#include "policy/policy.h"

static bool is_writable(const struct file *file) {
    return (file->flags & O_ACCMODE) != O_RDONLY;
}

/* Sets the size, and ends the change that gave `result`. */
static long end_with_resize(struct open_file *opened, long result, uint64_t size) {
    uint64_t old_size = opened->store.header.body.size;
    if (result == 0)
        result = store_resize(&opened->store, size);
    end_change(opened);
    if (result == 0 && size < old_size)
        mappings_follow_write(opened, NULL, old_size - size, size);
    return result;
}

/* For O_TRUNC. A file that is damaged, or whose key is of older security versions, gets a new
 * key. */
static long start_afresh(struct open_file *opened, int fd) {
    struct store *store = &opened->store;
    long result = begin_change(opened, fd);
    if (result == -EIO || (result == 0 && !key_source_is_current(&store->key_source)))
        result = store_create(store);
    return end_with_resize(opened, result, 0);
}

static long check_content(struct file *file, int fd) {
    struct open_file *opened = file->state;
    if (file->flags & O_TRUNC && is_writable(file))
        return start_afresh(opened, fd);
    long result = open_file_read(opened, fd, NULL, 0, 0);
    if (result == -EIO)
        report("%s does not decrypt: it was changed or moved outside the enclave, or its key is "
               "another's; restore it, or remove it",
               file->path);
    if (result < 0 || opened->store.has_key || !is_writable(file))
        return result;

    /* Write a new file's header now. By the first write the file may have been renamed, and the
     * header would get the old path. */
    result = begin_change(opened, fd);
    if (result == 0 && !opened->store.has_key)
        result = store_create(&opened->store);
    end_change(opened);
    return result;
}

static long encrypted_open(struct file *file, unsigned mode) {
    if (file->flags & __O_TMPFILE) /* it would have no name to be bound to */
        return -EOPNOTSUPP;
    /* The host's file is opened for reading too, since writing part of a block reads the rest.
     * Appending and truncating are done here, since only the header has the size. */
    int flags = file->flags & ~(O_ACCMODE | O_APPEND | O_TRUNC | O_DIRECT);
    long fd =
        host_open(file_host_path(file), flags | (is_writable(file) ? O_RDWR : O_RDONLY), mode);
    if (fd < 0)
        return fd;
    long result = open_file_attach(file, (int)fd);
    if (result == 0 && !(file->flags & O_PATH) && !((struct open_file *)file->state)->is_directory)
        result = check_content(file, (int)fd);
    if (result < 0) {
        host_close((int)fd);
        return result;
    }
    ((struct open_file *)file->state)->owner = file;
    return fd;
}

static long encrypted_stat(struct file *file, int fd, struct stat *status) {
    if (fd < 0 || file->flags & O_PATH)
        return encrypted_stat_path(file, status);
    struct open_file *opened = file->state;
    long result = host_fstat(fd, status);
    status->st_mode = (opened->is_directory ? S_IFDIR : S_IFREG) | (status->st_mode & ~S_IFMT);
    if (result < 0 || opened->is_directory)
        return result;
    result = open_file_read(opened, fd, NULL, 0, 0);
    status->st_size = (long)opened->store.header.body.size;
    return result;
}

static long encrypted_read(struct file *file, int fd, void *buffer, size_t size, uint64_t offset) {
    struct open_file *opened = file->state;
    return opened->is_directory ? -EISDIR : open_file_read(opened, fd, buffer, size, offset);
}

static long encrypted_write(struct file *file, int fd, const void *buffer, size_t size,
                            uint64_t *offset) {
    struct open_file *opened = file->state;
    long result = begin_change(opened, fd);
    if (result == 0 && file->flags & O_APPEND)
        *offset = opened->store.header.body.size;
    if (result == 0)
        result = store_write(&opened->store, buffer, size, *offset);
    end_change(opened);
    if (result > 0)
        mappings_follow_write(opened, buffer, result, *offset);
    return result;
}

static long encrypted_truncate(struct file *file, int fd, uint64_t size) {
    struct open_file *opened = file->state;
    return end_with_resize(opened, begin_change(opened, fd), size);
}

static long encrypted_allocate(struct file *file, int fd, int mode, uint64_t offset,
                               uint64_t size) {
    struct open_file *opened = file->state;
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        return -EOPNOTSUPP;
    if (offset > LARGEST_FILE || size > LARGEST_FILE - offset)
        return -EFBIG;
    uint64_t start = node_offset(0, offset / BLOCK_BYTES, false);
    uint64_t end = block_offset((offset + size) / BLOCK_BYTES) + BLOCK_BYTES;

    long result = begin_change(opened, fd);
    if (result == 0)
        result = host_call(__NR_fallocate, fd, FALLOC_FL_KEEP_SIZE, start, end - start);
    if (result == 0 && mode == 0 && offset + size > opened->store.header.body.size)
        result = store_resize(&opened->store, offset + size);
    end_change(opened);
    return result;
}

static long encrypted_sync(struct file *, int fd, bool data_only) {
    return host_call(data_only ? __NR_fdatasync : __NR_fsync, fd);
}

/* Makes the range absolute, since the host does not know the size. Cuts off the
 * last bytes, which the runtime locks for itself. */
static long encrypted_lock(struct file *file, int fd, int, struct flock *range) {
    struct open_file *opened = file->state;
    /* A stat by path may have the file open, under the pin. Taking the pin waits for its close,
     * which would drop the program's new lock. */
    descriptors_pin();
    long result = range->l_whence == SEEK_END ? open_file_read(opened, fd, NULL, 0, 0) : 0;
    descriptors_unpin();
    if (result < 0)
        return result;
    if (range->l_whence == SEEK_END) {
        if (__builtin_add_overflow(range->l_start, opened->store.header.body.size, &range->l_start))
            return -EOVERFLOW;
        range->l_whence = SEEK_SET;
    }
    if (range->l_start >= FIRST_RESERVED_BYTE)
        return -EOVERFLOW;
    if (range->l_start >= 0 &&
        (range->l_len == 0 || range->l_len > FIRST_RESERVED_BYTE - range->l_start))
        range->l_len = FIRST_RESERVED_BYTE - range->l_start;
    return 0;
}

static long encrypted_map(struct file *, const struct catalog_entry **) {
    return 0;
}

static struct lock *encrypted_closing_lock(const struct file *file) {
    return thread_lock(identity_of(file));
}

static bool encrypted_serves(const char *, const struct path_rule *rule) {
    return rule && rule->protection == PATH_ENCRYPTED;
}

static bool encrypted_lies_below(const char *directory) {
    const struct path_rule *rules = policy_data(policy()->paths.offset);
    for (const struct path_rule *rule = rules; rule < rules + policy()->paths.count; rule++) {
        const char *path = policy_data(rule->path);
        if (rule->protection == PATH_ENCRYPTED &&
            (!directory[1] || (starts_with(path, directory) && path[strlen(directory)] == '/')))
            return true;
    }
    return false;
}

const struct file_operations encrypted_operations = {
    .serves = encrypted_serves,
    .host_may_refuse = true,
    .open = encrypted_open,
    .release = open_file_detach,
    .stat = encrypted_stat,
    .read = encrypted_read,
    .write = encrypted_write,
    .truncate = encrypted_truncate,
    .allocate = encrypted_allocate,
    .sync = encrypted_sync,
    .lock = encrypted_lock,
    .lock_range_end = FIRST_RESERVED_BYTE,
    .ready = always_ready,
    .map = encrypted_map,
    .share = encrypted_share,
    .read_link = encrypted_read_link,
    .rename = encrypted_rename,
    .is_stored = true,
    .lies_below = encrypted_lies_below,
    .unlink = encrypted_unlink,
    .name_is_stale = encrypted_name_is_stale,
    .closing_lock = encrypted_closing_lock,
    .after_close = mappings_follow_close,
};
