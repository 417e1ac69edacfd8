/* Shared mappings of encrypted files. All but the first three need the inode's lock. */
#pragma once
#include "filesystems/encrypted/inode.h"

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
