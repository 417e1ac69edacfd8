/* Open encrypted files, as the descriptor table sees them. */
#include <asm/statfs.h>
#include <linux/falloc.h>
#include <linux/fs.h>

#include "filesystems/encrypted/lookup.h"
#include "filesystems/encrypted/stored_bytes.h"

static void encrypted_release(struct file *file) {
    inode_release(file->state);
}

static long encrypted_stat(struct file *file, int fd, struct stat *status) {
    struct inode *inode = file->state;
    long result = fd < 0 ? 0 : host_fstat(fd, status);
    if (fd < 0 || (file->flags & O_PATH && !S_ISDIR(status->st_mode)))
        return fd >= 0 && encrypted_name_is_stale(file, fd) ? -ENOENT
                                                            : encrypted_stat_path(file, status);
    status->st_mode = (inode ? S_IFREG : S_IFDIR) | (status->st_mode & ~S_IFMT);
    if (result < 0 || !inode)
        return result;
    result = inode_read(inode, file, fd, NULL, 0, 0);
    status->st_size = (long)inode->store.committed.size;
    return explain(file->path, result);
}

static long encrypted_read(struct file *file, int fd, void *buffer, size_t size, uint64_t offset) {
    struct inode *inode = file->state;
    if (!inode)
        return -EISDIR;
    return explain(file->path, mappings_save_for_read(inode, offset, offset + size)
                                   ?: inode_read(inode, file, fd, buffer, size, offset));
}

static long encrypted_write(struct file *file, int fd, const void *buffer, size_t size,
                            uint64_t *offset) {
    struct inode *inode = file->state;
    long result = inode_begin(inode, file, fd, true);
    if (result == 0) {
        inode->changed_by = current_process()->pid;
        *offset = file->flags & O_APPEND ? inode->store.header.size : *offset;
        /* Earlier stores to these blocks go first, so that the disk never has a mix of its own. */
        result = mappings_save(inode, *offset, *offset + size)
                     ?: store_write(&inode->store, buffer, size, *offset);
        mappings_follow(inode, buffer, result < 0 ? 0 : result, *offset);
    }
    if (result > 0 && file->flags & O_DSYNC)
        result = store_sync(&inode->store, file->flags & __O_SYNC ? SYNC_ALL : SYNC_DATA) ?: result;
    inode_end(inode);
    return explain(file->path, result);
}

static long encrypted_truncate(struct file *file, int fd, uint64_t size) {
    return explain(file->path, fd < 0 ? encrypted_truncate_path(file, size)
                                      : inode_truncate(file->state, file, fd, size));
}

/* No write overwrites a page, so space cannot be set aside for one. It is only checked. */
static long check_space(int fd, uint64_t size) {
    struct statfs space;
    return host_call(__NR_fstatfs, fd, (uint64_t)&space)
               ?: space.f_blocks && size > (uint64_t)space.f_bfree * space.f_bsize ? -ENOSPC
                                                                                   : 0;
}

static long encrypted_allocate(struct file *file, int fd, int mode, uint64_t offset,
                               uint64_t size) {
    struct inode *inode = file->state;
    struct store *store = &inode->store;
    int action = mode & ~FALLOC_FL_KEEP_SIZE;
    if (action && action != FALLOC_FL_ZERO_RANGE &&
        mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        return -EOPNOTSUPP;
    uint64_t end = offset + size;
    if (end > LARGEST_FILE && action != FALLOC_FL_PUNCH_HOLE)
        return -EFBIG;
    long result = inode_begin(inode, file, fd, true) ?: mappings_save(inode, offset, end);
    if (result == 0) {
        uint64_t old_size = store->header.size,
                 zeroed = action ? smaller(end, old_size) - smaller(offset, old_size) : 0;
        inode->changed_by = current_process()->pid;
        result = zeroed   ? store_write(store, NULL, zeroed, offset)
                 : action ? 0
                          : check_space(fd, end - smaller(end, larger(offset, old_size)));
        if (result == 0 && !(mode & FALLOC_FL_KEEP_SIZE) && end > old_size)
            result = store_resize(store, end);
        /* A failed punch may have cleared a part. */
        store->has_foreign_writes |= result < 0;
        mappings_follow(inode, NULL, result < 0 ? 0 : zeroed, offset);
    }
    inode_end(inode);
    return explain(file->path, result);
}

/* Makes the range absolute, since the host does not know the size. Cuts off the
 * last bytes, which the runtime locks for itself. */
static long encrypted_lock(struct file *file, int fd, int, struct flock *range) {
    struct inode *inode = file->state;
    if (!inode)
        return 0;
    /* A stat by path may have the file open, under the pin. Taking the pin waits for its close,
     * which would drop the program's new lock. */
    lock_acquire(&descriptor_pin);
    inode->has_record_locks = true;
    long result = range->l_whence == SEEK_END ? inode_read(inode, file, fd, NULL, 0, 0) : 0;
    lock_release(&descriptor_pin);
    if (result < 0)
        return explain(file->path, result);
    if (range->l_whence == SEEK_END) {
        if (__builtin_add_overflow(range->l_start, inode->store.committed.size, &range->l_start))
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

void encrypted_meet_others(struct file *file, int fd) {
    struct inode *inode = file->state;
    if (inode && is_mapped(inode) && !mappings_save_for_read(inode, 0, LARGEST_FILE))
        explain(file->path, inode_read(inode, file, fd, NULL, 0, 0));
}

static long encrypted_map(struct file *file, const struct catalog_entry **) {
    return file->state ? 0 : -ENODEV;
}

void encrypted_begin_closing(const struct file *file) {
    if (file && file->state)
        lock_acquire(&((struct inode *)file->state)->lock);
}

void encrypted_end_closing(const struct file *file) {
    struct inode *inode = file ? file->state : NULL;
    if (inode)
        lock_release(&inode->lock);
    lock_release(&descriptor_pin);
    if (inode)
        drop_spares(inode);
}

static bool encrypted_serves(const char *, const struct path_rule *rule) {
    return rule && rule->protection == PATH_ENCRYPTED;
}

const struct file_operations encrypted_operations = {
    .serves = encrypted_serves,
    .host_may_refuse = true,
    .open = encrypted_open,
    .release = encrypted_release,
    .stat = encrypted_stat,
    .read = encrypted_read,
    .write = encrypted_write,
    .truncate = encrypted_truncate,
    .allocate = encrypted_allocate,
    .lock = encrypted_lock,
    .lock_range_end = FIRST_RESERVED_BYTE,
    .map = encrypted_map,
    .share = encrypted_share,
    .read_link = encrypted_read_link,
    .is_stored = true,
};
