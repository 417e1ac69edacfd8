/* The content of a memfd that lives inside. It lies in the arena, but where a shared mapping covers
 * it, that mapping's pages are newer. Hold `shared_copies_lock` for all but the release. */
#pragma once
#include "memory/shared_copies.h"

struct content {
    uint32_t references; /* open files and mappings */
    unsigned seals;
    uint64_t inode, size;
    size_t chunk_count;
    uint8_t **chunks; /* NULL stands for zeros */
};

void content_release(struct content *content);

/* Within its size. NULL for `bytes` writes zeros. */
long content_read(struct content *content, uint8_t *bytes, size_t size, uint64_t offset);
long content_write(struct content *content, const uint8_t *bytes, size_t size, uint64_t offset);
void content_resize(struct content *content, uint64_t size);

long content_add_view(struct content *content, uint64_t address, uint64_t size, uint64_t offset,
                      bool is_writable);
bool content_has_writable_view(const struct content *content);
