#include "filesystems/encrypted/inode.h"

#include "boundary/arena.h"
#include "filesystems/encrypted/stored_bytes.h"

static struct lock list_lock;

static struct inode **first_inode(void) {
    return current_files()->stored_state;
}

struct inode *inode_retain(struct inode *inode) {
    __atomic_add_fetch(&inode->references, 1, __ATOMIC_RELAXED);
    return inode;
}

void inode_release(struct inode *inode) {
    if (!inode)
        return;
    SCOPED_LOCK(&list_lock);
    if (__atomic_sub_fetch(&inode->references, 1, __ATOMIC_ACQ_REL) == 0) {
        struct inode **link = first_inode();
        while (*link != inode)
            link = &(*link)->next;
        *link = inode->next;
        arena_free(inode);
    }
}

/* The latest that has the host's number, or that is another with the id of `twin`. */
static struct inode *find(const struct path_rule *rule, const struct stat *status,
                          const struct inode *twin) {
    SCOPED_LOCK(&list_lock);
    struct inode *inode = *first_inode();
    while (inode && (inode->store.rule != rule || inode == twin ||
                     !(twin ? inode->store.committed.id == twin->store.committed.id
                            : is_same_on_host(&inode->on_host, status))))
        inode = inode->next;
    return inode ? inode_retain(inode) : NULL;
}

struct inode *inode_on_host(const struct path_rule *rule, const struct stat *status) {
    return find(rule, status, NULL);
}

void inode_attach_new(struct file *file, const struct stat *status) {
    struct inode *inode = arena_require(sizeof *inode);
    inode->references = 1;
    inode->on_host = *status;
    inode->store.rule = file->rule;
    inode_release(file->state);
    file->state = inode;
    SCOPED_LOCK(&list_lock);
    inode->next = *first_inode();
    *first_inode() = inode;
}

/* A copy of the directory may have made a file of its own out of each hard link. */
static bool has_one_name(const struct header *header) {
    size_t count = 0;
    for (size_t i = 0; i < NAME_COUNT; i++)
        count += header->names[i] != 0;
    return count == 1;
}

long inode_attach(struct file *file, int fd, const struct stat *status) {
    struct inode *known = file->state = inode_on_host(file->rule, status);
    long result = known ? inode_read(known, NULL, fd, NULL, 0, 0) : 0;
    /* The host gives a number out again once its file is closed, though that may still be mapped.
     */
    if (known && (result == 0 || find_descriptor(known, ANY_DESCRIPTOR, -1) >= 0))
        return result;
    inode_attach_new(file, status);
    result = inode_read(file->state, NULL, fd, NULL, 0, 0);
    struct inode *inode = file->state;
    known = result == 0 && inode->store.committed.id ? find(file->rule, NULL, inode) : NULL;
    if (!known || !has_one_name(&known->store.committed)) {
        inode_release(known);
        return result;
    }
    inode_release(inode);
    file->state = known;
    return inode_read(known, NULL, fd, NULL, 0, 0);
}

int find_descriptor(const struct inode *inode, enum descriptor_wish wish, int except) {
    for (int fd = -1; (fd = descriptor_next(fd, &encrypted_operations)) >= 0;) {
        SCOPED_FILE(file) = descriptor_file_inside(fd);
        if (file && file->state == inode && fd != except &&
            wish != (file->is_spare ? PROGRAMS_DESCRIPTOR : SPARE_DESCRIPTOR) &&
            (wish != WRITABLE_DESCRIPTOR || file->flags & O_ACCMODE))
            return fd;
    }
    return -1;
}

long borrow_descriptor(const struct inode *inode, const char *host_path, bool writable) {
    int fd =
        inode ? find_descriptor(inode, writable ? WRITABLE_DESCRIPTOR : ANY_DESCRIPTOR, -1) : -1;
    return fd >= 0 ? fd : host_open(host_path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC, 0);
}

long keep_descriptor(const struct file *file, long fd) {
    struct file *spare = fd < 0 ? NULL : file_create(file->path, &encrypted_operations);
    if (!spare) {
        host_close(fd);
        return fd < 0 ? fd : -ENOMEM;
    }
    spare->is_spare = true;
    spare->flags = (int)host_call(__NR_fcntl, fd, F_GETFL) & O_ACCMODE;
    spare->rule = file->rule;
    spare->state = inode_retain(file->state);
    ((struct inode *)file->state)->has_had_spares = true;
    return descriptor_set((int)fd, spare, true, 0);
}

void return_descriptor(const struct file *file, long fd) {
    if (fd < 0 || descriptor_is_served_inside((int)fd))
        return;
    struct inode *inode = file->state;
    if (!inode) {
        host_close(fd);
    } else if (inode->has_record_locks && find_descriptor(inode, PROGRAMS_DESCRIPTOR, -1) >= 0) {
        keep_descriptor(file, fd);
    } else {
        SCOPED_LOCK(&inode->lock); /* another thread may hold the runtime's record lock */
        host_close(fd);
    }
}

static long refresh(struct inode *inode, bool is_locked) {
    return store_refresh(&inode->store, is_locked) ?: mappings_catch_up(inode);
}

/* Holding the lock keeps `fd` from being closed or replaced afterwards. */
static long enter(struct inode *inode, const struct file *owner, int fd) {
    lock_acquire(&inode->lock);
    inode->store.fd = !owner || descriptor_refers_to(fd, owner) ? fd : -1;
    return inode->store.fd < 0 ? OCALL_NOT_STARTED : 0;
}

long inode_begin(struct inode *inode, const struct file *owner, int fd, bool changes) {
    return enter(inode, owner, fd)
        ?: stored_lock(fd, F_SETLKW, changes ? F_WRLCK : F_RDLCK, CHANGE_LOCK_BYTE)
        ?: refresh(inode, true);
}

void inode_end(struct inode *inode) {
    stored_lock(inode->store.fd, F_SETLK, F_UNLCK, CHANGE_LOCK_BYTE);
    lock_release(&inode->lock);
}

long inode_truncate(struct inode *inode, const struct file *owner, int fd, uint64_t size) {
    long result = inode_begin(inode, owner, fd, true) ?: mappings_save(inode, size, size);
    if (result == 0) {
        inode->changed_by = current_process()->pid;
        result = store_resize(&inode->store, size);
        mappings_follow(inode, NULL, 0, 0);
    }
    inode_end(inode);
    return result;
}

long inode_read(struct inode *inode, const struct file *owner, int fd, void *buffer, size_t size,
                uint64_t offset) {
    /* First without the record lock, since all that decrypts is consistent with the header. A
     * failure may only mean that another process is writing, so then try again under the lock. */
    long result = enter(inode, owner, fd) ?: refresh(inode, false)
                  ?: store_read(&inode->store, buffer, size, offset);
    lock_release(&inode->lock);
    if (result != -EAGAIN && !is_verdict(result))
        return result;
    result =
        inode_begin(inode, owner, fd, false) ?: store_read(&inode->store, buffer, size, offset);
    inode_end(inode);
    return result;
}
