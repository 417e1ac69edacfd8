/* The program's iovec, read once and then used as one stream of bytes. */
#pragma once
#include "base/base.h"

#define MOST_PIECES 1024 /* Linux's UIO_MAXIOV, for iovec and mmsghdr */

struct piece {
    uint64_t address, size;
};

struct vector {
    struct piece *pieces; /* `few`, or a block of the arena */
    size_t count;
    size_t size;
    uint64_t untrusted_data; /* where the host sees it; 0 if the program's memory is bad */
    struct piece few[8];
};

/* Returns 0 or an errno. Release the vector in either case. */
long vector_read(struct vector *vector, uint64_t address, size_t count);
void vector_release(struct vector *vector);
#define SCOPED_VECTOR(name) [[gnu::cleanup(vector_release)]] struct vector name
/* How many of its first bytes allow PROT_READ or PROT_WRITE. */
size_t vector_usable_size(const struct vector *vector, int access);
/* Between `size` bytes from `offset` on and the runtime's `bytes`, or with NULL the host's copy.
 * Returns how many it copied before a bad address. */
size_t vector_copy(const struct vector *vector, size_t offset, uint8_t *bytes, size_t size,
                   bool from_program);
