/* Shared mappings of encrypted files. The memory map makes a private copy, and these write back the
 * pages that the program changed. Call them without the address space's lock. */
#pragma once
#include "base/base.h"

/* After the pages are filled. On an error, unmap them and give it to the program. */
long encrypted_map_shared(int fd, uint64_t address, uint64_t size, uint64_t offset);

enum write_back_reason {
    WRITE_BACK_KEEP,  /* msync without MS_SYNC; before mprotect makes the range unreadable */
    WRITE_BACK_SYNC,  /* msync with MS_SYNC */
    WRITE_BACK_UNMAP, /* before munmap or MAP_FIXED takes the range; at exec and exit, everything */
};

/* Costs one test in a process that has no encrypted file. */
long encrypted_write_back(uint64_t address, uint64_t size, enum write_back_reason reason);
