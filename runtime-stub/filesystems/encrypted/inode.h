/* An encrypted file in use. All of a process's descriptors and mappings of it share one inode, so
 * none can be shown an older state than another has seen. It is the `state` of a `struct file`. */
#pragma once
#include "files/replacing.h"
#include "filesystems/encrypted/host.h"
#include "filesystems/encrypted/store.h"
#include "memory/shared_copies.h"

struct inode {
    struct shared_copy copy;               /* stands for all of its shared mappings */
    const struct address_space *mapped_in; /* an exec may leave another's here */
    int mapping_fd; /* a spare descriptor while a mapping may be written to, or else -1 */

    struct inode *next;
    uint32_t references;
    struct lock lock;    /* keeps out this process's other threads, as record locks do not */
    struct stat on_host; /* its number is the host's word, and only says where to look first */
    int changed_by;      /* the process that owes it a sync */
    bool has_had_spares, has_warned;
    bool has_record_locks; /* of the program's, perhaps */
    struct store store;
};

extern const struct file_operations encrypted_operations;

static inline bool is_mapped(const struct inode *inode) {
    return inode->mapped_in == address_space();
}

static inline bool is_mapped_to_write(const struct inode *inode) {
    return is_mapped(inode) && inode->mapping_fd >= 0;
}

struct inode *inode_retain(struct inode *inode);
void inode_release(struct inode *inode);

/* These need the descriptors pinned. */

/* The one for the host's file, with a new reference, or NULL. */
struct inode *inode_on_host(const struct path_rule *rule, const struct stat *status);
/* Sets `file->state` to an inode that has no header yet. */
void inode_attach_new(struct file *file, const struct stat *status);
/* Sets `file->state`, and reads the header. It does not check the name. */
long inode_attach(struct file *file, int fd, const struct stat *status);

enum descriptor_wish { ANY_DESCRIPTOR, WRITABLE_DESCRIPTOR, PROGRAMS_DESCRIPTOR, SPARE_DESCRIPTOR };
/* One of the process's descriptors of the inode, other than `except`, or -1. */
int find_descriptor(const struct inode *inode, enum descriptor_wish wish, int except);
/* One that the process has, or else a new one for that path. `inode` may be NULL. */
long borrow_descriptor(const struct inode *inode, const char *host_path, bool writable);
/* Closes a new one, or keeps it as a spare if closing would drop the program's record locks. */
void return_descriptor(const struct file *file, long fd);
/* Puts the host's descriptor of the file in the table, where the program cannot close it. */
long keep_descriptor(const struct file *file, long fd);

/* These take the inode's lock, and read the header. Call inode_end whatever they return. If `owner`
 * is given and `fd` is no longer its, they give OCALL_NOT_STARTED, which restarts the call. */
long inode_begin(struct inode *inode, const struct file *owner, int fd, bool changes);
void inode_end(struct inode *inode);

long inode_truncate(struct inode *inode, const struct file *owner, int fd, uint64_t size);

/* Reads the header and the content as they are at one moment, with a size of 0 the header alone. */
long inode_read(struct inode *inode, const struct file *owner, int fd, void *buffer, size_t size,
                uint64_t offset);

/* mappings.c: shared mappings. All but the first three need the inode's lock. */
long encrypted_share(struct file *file, int fd, uint64_t address, uint64_t size, uint64_t offset);
/* After a close or an unmapping: closes the spare descriptors that are no longer needed. */
void drop_spares(struct inode *inode);
long mappings_save_for_read(struct inode *inode, uint64_t offset, uint64_t end_offset);

/* Shows what another process has written. */
long mappings_catch_up(struct inode *inode);
/* Shows this process's change of the size, and of that range; NULL stands for zeros. */
void mappings_follow(struct inode *inode, const void *bytes, size_t size, uint64_t offset);
/* Writes what the program has stored in that range of the file. It is a change. */
long mappings_save(struct inode *inode, uint64_t offset, uint64_t end_offset);

/* syncing.c */
/* Within a change. It leaves the file's times as they were. */
long inode_sync(struct inode *inode, enum sync_reason reason);
long save_and_sync(struct inode *inode, const struct file *owner, int fd, enum sync_reason reason);
