/* An open file, and what a class of files must provide. Positions, vectors, access modes, dup and
 * the program's buffers are handled once, for all classes. */
#pragma once
#include <asm/stat.h>
#include <linux/fcntl.h>
#include <linux/stat.h>

#include "abi/policy.h"
#include "base/lock.h"
#include "files/files.h"

/* Shared by the descriptors that dup made of it. It lives in the arena. */
struct file {
    const struct file_operations *operations; /* NULL for the host's: only the path is kept */
    uint32_t references;
    int flags;                 /* open's */
    struct lock lock;          /* held around every operation on an open file but `release` */
    struct lock position_lock; /* taken first; `lock` is never held over the program's memory */
    uint64_t position;
    bool append_is_implied;            /* O_APPEND is ours, not the program's; see open.c */
    bool is_listed_by_host;            /* an encrypted directory, whose position is the host's */
    const struct catalog_entry *entry; /* of a measured file */
    const struct path_rule *rule;      /* of an encrypted file */
    void *state;                       /* the class's own */
    char path[];                       /* absolute and normal; a chroot does not change it */
};

struct directory_item {
    const char *name;
    uint64_t inode;
    uint32_t mode;
    char storage[NAME_MAX + 1]; /* for a name that has no other home */
};

/* Results are as the system calls'. Buffers are the runtime's. `fd` is the descriptor that the
 * program used. Only `open` and `stat` are required. */
struct file_operations {
    enum descriptor_class class;

    /* Returns a new descriptor: the real file's, or one from open_placeholder. */
    long (*open)(struct file *file, unsigned mode);
    /* Before each descriptor of the file is closed. An error becomes close's result. */
    long (*flush)(struct file *file, int fd);
    /* When the last reference goes; the descriptor may be closed by then. */
    void (*release)(struct file *file);

    /* With `fd` -1 the file is not open, and O_NOFOLLOW in its flags asks for lstat. */
    long (*stat)(struct file *file, int fd, struct stat *status);
    long (*read)(struct file *file, int fd, void *buffer, size_t size, uint64_t offset);
    /* Under O_APPEND it moves *offset to the end first. It never adds the count to it. */
    long (*write)(struct file *file, int fd, const void *buffer, size_t size, uint64_t *offset);
    long (*truncate)(struct file *file, int fd, uint64_t size);
    long (*allocate)(struct file *file, int fd, int mode, uint64_t offset, uint64_t size);
    long (*sync)(struct file *file, int fd, bool data_only);
    /* Adjusts the range of a record lock before it goes to the host. Returns 0 to go on. */
    long (*lock)(struct file *file, int fd, int command, struct flock *range);
    /* A directory's child by index, without "." and "..". Returns 1, or 0 past the last.
     * The host lists encrypted directories. */
    long (*list)(struct file *file, uint64_t index, struct directory_item *item);
    /* Neither file is open, and both are of this class. */
    long (*rename)(struct file *from, struct file *to, unsigned flags);
};

extern const struct file_operations measured_operations, proc_operations;
extern const struct file_operations random_operations, null_operations;
/* Paths under an encrypted rule. Locks, modes, owners and times go to the host's descriptor, and
 * mkdir, rmdir, unlink and the like to the host's path. */
extern const struct file_operations encrypted_operations;
/* /dev/attestation and all below it. */
extern const struct file_operations attestation_operations;

long open_placeholder(const struct file *file);

/* For a made-up file that the host has too: the host's status, unless the image is locked. */
long stat_made_up_file(const struct file *file, uint32_t mode, struct stat *status);

/* The file's path as the host must be given it, which differs after a chroot. */
const char *file_host_path(const struct file *file);

/* A new reference, or NULL if nothing is kept for that descriptor. */
struct file *descriptor_file(int fd);
bool descriptor_refers_to(int fd, const struct file *file);
/* The first descriptor of a class above `fd`, or -1. Not for DESCRIPTOR_HOST. */
int descriptor_next(int fd, enum descriptor_class class);
void file_release(struct file *file);
