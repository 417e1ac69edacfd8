/* The image file that this process runs. */
#pragma once
#include "abi/image.h"
#include "abi/sgx_host.h"
#include "base/base.h"

/* A blob is named by the root of its hash tree. */
#define ROOT_SIZE 32

struct image {
    const char *name;     /* for messages */
    const uint8_t *bytes; /* the whole file, mapped read-only */
    struct image_trailer trailer;
    const struct image_segment *segments;
    size_t segment_count;
};

extern struct image image;

/* Maps the file, and checks every offset and size that the loader will use. Fails with a
 * message. */
void image_read(int fd, const char *name);

/* Whether the file is the loader alone, with nothing behind it. */
bool file_is_bare_loader(int fd);

bool lies_in_image_file(uint64_t offset, uint64_t size);

static inline const void *image_part(struct image_extent extent) {
    return image.bytes + extent.offset;
}

static inline bool image_is_sgx1(void) {
    return image.trailer.flags & IMAGE_SGX1;
}
