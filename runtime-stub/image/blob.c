#include "image/blob.h"

#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "crypto/crypto.h"
#include "state/enclave.h"

#define HASH_SIZE 32
#define HASHES_PER_CHUNK (BLOB_CHUNK_SIZE / HASH_SIZE)

/* A chunk of a blob's bytes (level 0) or of one of its hash levels. */
struct node {
    const struct blob *blob;
    uint64_t untrusted_start;
    unsigned level;
    uint64_t index;
};

struct checked_node {
    uint64_t last_use; /* 0 while empty */
    uint32_t blob_index;
    unsigned level;
    uint64_t index;
    uint8_t bytes[BLOB_CHUNK_SIZE];
};

struct mapped_blob {
    uint32_t blob_index;
    uint64_t untrusted_start;
};

/* These belong to the enclave and not to the process: a fork child starts without them. */
static struct lock lock;
static struct checked_node cache[8];
static uint64_t uses;
static struct mapped_blob mapped_blobs[128];

struct extent {
    uint64_t offset, size;
};

static struct extent level_above(struct extent level) {
    uint64_t chunks = align_up(level.size, BLOB_CHUNK_SIZE) / BLOB_CHUNK_SIZE;
    return (struct extent){align_up(level.offset + level.size, 8), chunks * HASH_SIZE};
}

static struct extent level_extent(const struct blob *blob, unsigned level) {
    struct extent extent = {0, blob->size};
    while (level--)
        extent = level_above(extent);
    return extent;
}

static uint64_t stored_size(const struct blob *blob) {
    struct extent extent = {0, blob->size};
    while (extent.size > BLOB_CHUNK_SIZE)
        extent = level_above(extent);
    return align_up(extent.offset + extent.size, 8);
}

static uint64_t map_from_store(const struct blob *blob) {
    struct mapped_blob *mapped = &mapped_blobs[blob->index % COUNT_OF(mapped_blobs)];
    SCOPED_LOCK(&lock);
    if (!mapped->untrusted_start || mapped->blob_index != blob->index) {
        long answer = ocall_exchange(OCALL_MAP_BLOB, 0, 0, blob->root, sizeof blob->root, NULL, 0);
        if (is_error(answer))
            abort_enclave("a file of this image is missing from its store; build it again");
        *mapped = (struct mapped_blob){blob->index, answer};
    }
    return mapped->untrusted_start;
}

static uint64_t locate(const struct blob *blob) {
    uint64_t untrusted_start;
    if (enclave.untrusted_blob_table) {
        uint64_t untrusted_row = enclave.untrusted_blob_table + sizeof(uint64_t) * blob->index;
        require_untrusted_range(untrusted_row, sizeof(uint64_t));
        untrusted_start = enclave.untrusted_image + read_untrusted((const void *)untrusted_row);
    } else {
        untrusted_start = map_from_store(blob);
    }
    require_untrusted_range(untrusted_start, stored_size(blob));
    return untrusted_start;
}

static void copy_and_check(const struct node *node, const uint8_t expected[HASH_SIZE],
                           uint8_t *destination) {
    struct extent level = level_extent(node->blob, node->level);
    uint64_t offset = node->index * BLOB_CHUNK_SIZE;
    size_t size = smaller(level.size - offset, BLOB_CHUNK_SIZE);
    copy_from_untrusted(destination, node->untrusted_start + level.offset + offset, size);
    uint8_t actual[HASH_SIZE];
    sha256(actual, destination, size);
    if (memcmp(actual, expected, HASH_SIZE) != 0)
        abort_enclave("the image is damaged: a file in it does not match its measured hash; "
                      "build or copy it again");
}

static const uint8_t *checked_bytes(const struct node *node);

/* NOLINTNEXTLINE(misc-no-recursion): once for each level of the tree */
static void find_expected_hash(const struct node *node, uint8_t hash[HASH_SIZE]) {
    if (level_extent(node->blob, node->level).size <= BLOB_CHUNK_SIZE) {
        memcpy(hash, node->blob->root, HASH_SIZE);
        return;
    }
    struct node parent = *node;
    parent.level++;
    parent.index /= HASHES_PER_CHUNK;
    memcpy(hash, checked_bytes(&parent) + node->index % HASHES_PER_CHUNK * HASH_SIZE, HASH_SIZE);
}

/* Valid until the next call, and only while the lock is held. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static const uint8_t *checked_bytes(const struct node *node) {
    for (struct checked_node *each = cache; each < cache + COUNT_OF(cache); each++) {
        if (each->last_use && each->blob_index == node->blob->index && each->level == node->level &&
            each->index == node->index) {
            each->last_use = ++uses;
            return each->bytes;
        }
    }
    uint8_t expected[HASH_SIZE];
    find_expected_hash(node, expected);
    struct checked_node *oldest = cache;
    for (struct checked_node *each = cache; each < cache + COUNT_OF(cache); each++)
        if (each->last_use < oldest->last_use)
            oldest = each;
    copy_and_check(node, expected, oldest->bytes);
    oldest->last_use = ++uses;
    oldest->blob_index = node->blob->index;
    oldest->level = node->level;
    oldest->index = node->index;
    return oldest->bytes;
}

static void read_chunk(const struct node *node, size_t skip, uint8_t *destination, size_t size) {
    lock_acquire(&lock);
    if (size < BLOB_CHUNK_SIZE) {
        memcpy(destination, checked_bytes(node) + skip, size);
        lock_release(&lock);
        return;
    }
    uint8_t expected[HASH_SIZE];
    find_expected_hash(node, expected);
    lock_release(&lock);
    copy_and_check(node, expected, destination);
}

void blob_read(const struct blob *blob, uint64_t offset, void *destination, size_t size) {
    uint8_t *bytes = destination;
    size_t present = offset < blob->size ? smaller(size, blob->size - offset) : 0;
    memset(bytes + present, 0, size - present);
    if (!present)
        return;
    struct node node = {.blob = blob, .untrusted_start = locate(blob)};
    for (size_t done = 0; done < present;) {
        node.index = (offset + done) / BLOB_CHUNK_SIZE;
        size_t skip = (offset + done) % BLOB_CHUNK_SIZE;
        size_t count = smaller(present - done, BLOB_CHUNK_SIZE - skip);
        read_chunk(&node, skip, bytes + done, count);
        done += count;
    }
}
