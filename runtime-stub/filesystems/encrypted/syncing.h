/* When a file is synced. One that no process has open to write is whole on the disk, so that what
 * does not decrypt in it is damage, and not a write that a power cut has lost. */
#pragma once
#include "filesystems/encrypted/inode.h"

/* Within a change. It leaves the file's times as they were. */
long inode_sync(struct inode *inode, enum sync_reason reason);
long save_and_sync(struct inode *inode, const struct file *owner, int fd, enum sync_reason reason);
long encrypted_sync(struct file *file, int fd, enum sync_reason reason);
