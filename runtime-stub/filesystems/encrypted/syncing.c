/* When a file is synced. One that no process has open to write is whole on the disk, so that what
 * does not decrypt in it is damage, and not a write that a power cut has lost. */

#include "filesystems/encrypted/inode.h"
#include "filesystems/encrypted/stored_bytes.h"

long inode_sync(struct inode *inode, enum sync_reason reason) {
    struct store *store = &inode->store;
    struct stat status;
    long result = host_fstat(store->fd, &status);
    if (result < 0 || (reason >= SYNC_LEAVING && !status.st_nlink))
        return result;
    uint64_t generation = store->header.generation, untidy_count = store->untidy_count;
    result = store_sync(store, reason);
    if (generation != store->header.generation || untidy_count != store->untidy_count)
        host_restore_status(store->fd, &status);
    if (result == 0 && !store->untidy_count)
        inode->changed_by = 0;
    return result;
}

long save_and_sync(struct inode *inode, const struct file *owner, int fd, enum sync_reason reason) {
    long result = inode_begin(inode, owner, fd, true) ?: mappings_save(inode, 0, LARGEST_FILE);
    result = result ?: inode_sync(inode, reason);
    inode_end(inode);
    return result;
}

/* A sync ends with a new header, so it takes a descriptor that can write. */
static long sync_read_only(struct file *file, int fd, enum sync_reason reason) {
    struct inode *inode = file->state;
    char path[DESCRIPTOR_PATH_CAPACITY];
    SCOPED_LOCK(&descriptor_pin);
    long result = inode_read(inode, file, fd, NULL, 0, 0);
    bool has_changes = inode->store.committed.flags & HEADER_UNSYNCED || is_mapped_to_write(inode);
    long writable =
        !result && has_changes ? borrow_descriptor(inode, descriptor_path(path, fd), true) : -1;
    if (result == 0)
        result = writable < 0 ? stored_sync(fd, reason == SYNC_DATA)
                              : save_and_sync(inode, NULL, (int)writable, reason);
    return_descriptor(file, writable);
    return result;
}

long encrypted_sync(struct file *file, int fd, enum sync_reason reason) {
    struct inode *inode = file->state;
    if (reason < SYNC_CHANGES && !inode)
        return stored_sync(fd, reason == SYNC_DATA);
    if (!(file->flags & O_ACCMODE))
        return reason < SYNC_CHANGES ? explain(file->path, sync_read_only(file, fd, reason)) : 0;
    if (reason >= SYNC_CHANGES &&
        (inode->changed_by != current_process()->pid ||
         (reason == SYNC_CLOSING && find_descriptor(inode, WRITABLE_DESCRIPTOR, fd) >= 0)))
        return 0;
    return explain(file->path, save_and_sync(inode, file, fd, reason));
}
