/* Writing, punching and resizing. What lies past the file's end is cleared as the file grows. */
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"

/* The part of a request that one header makes real. */
struct batch {
    uint64_t start, end;  /* in bytes */
    const uint8_t *bytes; /* NULL for zeros */
    uint64_t first_block, untrusted_blocks;
    size_t block_count;
    struct link links[BATCH_BLOCKS];
};

static long encrypt_batch(struct store *store, struct batch *batch) {
    uint64_t counter = random_word();
    uint32_t prefix = random_word();
    for (size_t i = 0; i < batch->block_count; i++, counter++) {
        uint8_t merged[BLOCK_BYTES];
        struct link *link = &batch->links[i];
        uint64_t block_start = (batch->first_block + i) * BLOCK_BYTES;
        uint64_t start = larger(batch->start, block_start);
        size_t size = smaller(batch->end, block_start + BLOCK_BYTES) - start;
        if (!batch->bytes && (size == BLOCK_BYTES || !link->place)) {
            *link = (struct link){.kept = link->kept};
            continue;
        }
        const uint8_t *plaintext = batch->bytes ? batch->bytes + (start - batch->start) : NULL;
        if (size < BLOCK_BYTES) {
            long kept = store_read(store, merged, BLOCK_BYTES, block_start);
            if (kept < 0)
                return kept;
            memset(merged + kept, 0, BLOCK_BYTES - kept);
            if (plaintext)
                memcpy(merged + start % BLOCK_BYTES, plaintext, size);
            else
                memset(merged + start % BLOCK_BYTES, 0, size);
            plaintext = merged;
        }
        memcpy(link->nonce, &prefix, sizeof prefix);
        memcpy(link->nonce + sizeof prefix, &counter, sizeof counter);
        page_encrypt(store, link, batch->untrusted_blocks + i * BLOCK_BYTES, plaintext,
                     BLOCK_BYTES);
    }
    return 0;
}

static long store_blocks(struct store *store, const struct batch *batch) {
    struct header *header = &store->header;
    uint64_t first = batch->first_block, end = first + batch->block_count;
    bool leaves_places = false;
    if (!(header->flags & HEADER_FIXED_WIDTH))
        header->width = larger(header->width, block_unit(end - 1) + 1);
    for (size_t i = 0; i < batch->block_count; i++) {
        header->flags |= batch->links[i].place > 1 ? HEADER_FIXED_WIDTH : 0;
        leaves_places |= leaf_link(store, first + i)->place != 0;
    }
    long result = 0;
    for (size_t i = 0, count; i < batch->block_count && result == 0; i += count) {
        const struct link *link = &batch->links[i];
        count = run_length(store, link, first + i, batch->block_count - i);
        if (link->place)
            result =
                stored_write(store->fd, batch->untrusted_blocks + i * BLOCK_BYTES,
                             count * BLOCK_BYTES, page_offset(header, -1, first + i, link->place));
    }
    if (leaves_places || result < 0)
        store_note_untidy(store, first, end);
    return result;
}

static long write_batch(struct store *store, const uint8_t *bytes, uint64_t start, uint64_t end) {
    struct batch batch = {start, end, bytes, .first_block = start / BLOCK_BYTES};
    batch.block_count = (end - 1) / BLOCK_BYTES - batch.first_block + 1;
    long result = store->untidy_count == UNTIDY_LIMIT ? store_sync(store, SYNC_CHANGES) : 0;
    size_t mark = staging_mark(), links_size = batch.block_count * sizeof(struct link);
    batch.untrusted_blocks = staging_allocate(batch.block_count * BLOCK_BYTES);
    result = result ?: batch.untrusted_blocks ? tree_load(store, batch.first_block) : -ENOMEM;
    memcpy(batch.links, leaf_link(store, batch.first_block), links_size);
    result = result ?: encrypt_batch(store, &batch) ?: store_blocks(store, &batch);
    staging_release(mark);

    memcpy(leaf_link(store, batch.first_block), batch.links, links_size);
    store->header.size = larger(store->header.size, bytes ? end : 0);
    return store_commit(store, result ?: tree_save(store, batch.first_block));
}

static uint64_t batch_end(uint64_t start, uint64_t end) {
    return smaller(end, align_down(start, BATCH_BYTES) + BATCH_BYTES);
}

static long clear(struct store *store, uint64_t start, uint64_t end) {
    long result = 0;
    for (; start < end && result == 0; start = batch_end(start, end)) {
        long block = tree_find(store, start / BLOCK_BYTES, (end - 1) / BLOCK_BYTES + 1, false);
        start = larger(start, block * BLOCK_BYTES);
        if (block < 0 || start >= end)
            return block < 0 ? block : 0;
        result = write_batch(store, NULL, start, batch_end(start, end));
    }
    return result;
}

long store_write(struct store *store, const void *bytes, size_t size, uint64_t offset) {
    if (offset >= LARGEST_FILE)
        return -EFBIG;
    uint64_t end = offset + smaller(size, LARGEST_FILE - offset), at = offset;
    long result = store_prepare(store);
    if (!bytes)
        return result ?: clear(store, offset, smaller(end, store->header.size));
    result = result ?: clear(store, store->header.size, offset);
    while (at < end && result == 0) {
        result = write_batch(store, (const uint8_t *)bytes + (at - offset), at, batch_end(at, end));
        at = result ? at : batch_end(at, end);
    }
    return at > offset ? (long)(at - offset) : result;
}

long store_write_all(struct store *store, const void *bytes, size_t size, uint64_t offset) {
    long written = store_write(store, bytes, size, offset);
    return written < 0 ? written : (size_t)written < size ? -ENOSPC : 0;
}

/* Needs nothing of the old content, so it mends a damaged file, and works on a full disk. */
static long make_empty(struct store *store) {
    struct header *header = &store->header;
    if (!store->has_current_key)
        header->size = 0; /* so that a renewal has nothing to copy */
    long result = store_prepare(store);
    header->size = 0;
    header->base = header->width = 1;
    memset(header->roots, 0, sizeof header->roots);
    /* The kept places are forgotten, so it seems long overdue: any next writer syncs first. */
    header->flags = (header->flags & ~HEADER_FIXED_WIDTH) | HEADER_UNSYNCED;
    header->unsynced_since = 0;
    result = store_commit(store, result) ?: store_sync(store, SYNC_CHANGES);
    return result ?: stored_truncate(store->fd, sizeof store->slots);
}

long store_resize(struct store *store, uint64_t size) {
    if (size == 0 || size > LARGEST_FILE)
        return size ? -EFBIG : make_empty(store);
    uint64_t old_size = store->header.size;
    long result = store_prepare(store) ?: clear(store, old_size, size);
    store->header.size = size;
    result = store_commit(store, result);
    /* This only frees space, so it may fail. */
    if (result == 0)
        clear(store, align_up(size, BLOCK_BYTES), align_up(old_size, BLOCK_BYTES));
    return result;
}
