/* What differs in version 1, which is only read; see docs/reference/encrypted-format-1.md. */
#include "filesystems/encrypted/file_key.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"

struct header_1 {
    struct preamble preamble;
    uint8_t nonce[NONCE_SIZE];
    uint8_t tag[AES_TAG_SIZE];
    uint64_t size;
    uint8_t names[2][SHA256_SIZE];
    struct link roots[LEVEL_COUNT];
    uint64_t first_pending;
    struct link pending[BATCH_BLOCKS];
};

long format_1_header(struct store *store, struct header *header, uint8_t key[AES_KEY_SIZE]) {
    struct header_1 old = {};
    struct file_key derived;
    long result = stored_fetch(store->fd, &old, sizeof old);
    if (result < 0 || old.preamble.version != 1 || old.preamble.pending_count > BATCH_BLOCKS)
        return result ?: DAMAGED;
    result = file_key(&derived, store->rule, &old.preamble);
    if (result < 0)
        return result;
    struct cipher_context context = {derived.key, old.nonce, &old.preamble, sizeof old.preamble};
    size_t end =
        offsetof(struct header_1, pending) + old.preamble.pending_count * sizeof(struct link);
    if (!aead_decrypt(&context, &old.size, &old.size, end - HEADER_CLEAR_BYTES, old.tag))
        return WRONG_KEY_OR_DAMAGED;

    *header = (struct header){.preamble = old.preamble, .size = old.size, .id = derived.id};
    memcpy(header->tag, old.tag, sizeof header->tag);
    memcpy(&header->names[0], old.names[0], sizeof(label));
    memcpy(&header->names[1], old.names[1], sizeof(label));
    memcpy(header->roots, old.roots, sizeof header->roots);
    memcpy(key, derived.key, AES_KEY_SIZE);
    store->first_pending = old.first_pending;
    memcpy(store->pending, old.pending, sizeof store->pending);
    return old.size <= LARGEST_FILE ? 0 : DAMAGED;
}

/* A block has one place. A node has two, which its link calls 1 and 3. */
uint64_t format_1_offset(int level, uint64_t block, unsigned place) {
    block = align_down(block, blocks_under(level));
    uint64_t page = 1 + block - 2 * (level + 1ULL) + place / 2;
    for (int above = 0; above < LEVEL_COUNT; above++)
        page += 2 * (block / blocks_under(above) + 1);
    return page * BLOCK_BYTES;
}
