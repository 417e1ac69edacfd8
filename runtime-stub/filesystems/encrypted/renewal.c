/* Brings a file up to date before its first change, so that nothing is written under a key that an
 * older release could have. The new pages lie beside the old ones until one header replaces the
 * other. */
#include "boundary/arena.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"

static long copy_piece(void *draft, const void *bytes, size_t size, uint64_t offset) {
    return bytes ? store_write_all(draft, bytes, size, offset) : 0;
}

long store_trim(struct store *store) {
    const struct header *header = &store->header;
    uint64_t size = (header->base + header->width) * BLOCK_BYTES;
    return stored_truncate(store->fd, size + (header->kind == KIND_LINK));
}

static long write_draft(struct store *old, struct store *draft, uint64_t old_end) {
    const struct header *from = &old->header;
    struct header *header = &draft->header;
    long result = header_start(draft, from->kind);
    header->id = from->id;
    header->size = from->size;
    header->generation = from->generation;
    if (from->preamble.version == ENCRYPTED_VERSION)
        memcpy(header->names, from->names, sizeof header->names);
    header->width = block_unit(from->size / BLOCK_BYTES) + 1;
    if (header->base + header->width > from->base)
        header->base = larger(align_up(old_end, BLOCK_BYTES) / BLOCK_BYTES, 1);
    /* First, since a link is known by its odd size, and must not lose that at any moment. */
    if (result == 0 && header->base > 1)
        result = store_trim(draft);
    result = result ?: store_visit(old, 0, from->size, copy_piece, draft);
    result = result ?: stored_sync(draft->fd, true);
    links_settle(header->roots, LEVEL_COUNT);
    /* It seems long overdue, so whoever changes it next syncs first. */
    header->flags = HEADER_UNSYNCED | HEADER_WAS_SYNCED;
    return result;
}

long store_renew(struct store *store) {
    if (store->header.preamble.version == 1 && !store->name)
        return -EXDEV; /* it was opened to read, so the tag of its name is not known */
    long old_end = store_sync(store, SYNC_CHANGES) ?: stored_size(store->fd);
    struct store *draft = old_end < 0 ? NULL : arena_allocate(sizeof *draft);
    if (!draft)
        return old_end < 0 ? old_end : -ENOMEM;
    draft->fd = store->fd;
    draft->rule = store->rule;
    draft->name = store->name;
    draft->is_draft = true;
    memcpy(draft->slots, store->slots, sizeof draft->slots);
    long result = write_draft(store, draft, old_end);
    if (result < 0)
        stored_truncate(store->fd, old_end);
    draft->is_draft = false;
    result = result ?: header_write(draft, store->slot);
    if (result == 0)
        *store = *draft;
    arena_free(draft);
    result = result ?: store_sync(store, SYNC_CHANGES);
    if (result == 0) {
        stored_punch(store->fd, BLOCK_BYTES, store->header.base * BLOCK_BYTES);
        store_trim(store);
    }
    return result;
}
