/* Making changes real, and making them durable. The tree of the last sync stays whole until the
 * next sync has ended. */
#include <linux/time.h>

#include "cpu/cpu.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"
#include "policy/policy.h"

/* As long as Linux leaves a plain file's changes in memory. */
#define LONGEST_UNSYNCED_SECONDS 30
/* Below this, a sync leaves the old places for the next writes, which is faster. */
#define UNTIDY_BLOCKS 4096

long store_prepare(struct store *store) {
    const struct header *header = &store->header;
    if (!header->preamble.version)
        return header_start(store, KIND_FILE) ?: header_write(store, 0);
    if (!store->has_current_key)
        return store_renew(store);
    bool is_due =
        header->flags & HEADER_UNSYNCED &&
        clock_now(CLOCK_REALTIME) / SECOND - header->unsynced_since > LONGEST_UNSYNCED_SECONDS;
    return is_due || store->may_not_be_durable ? store_sync(store, SYNC_CHANGES) : 0;
}

long store_commit(struct store *store, long result) {
    struct header *header = &store->header;
    if (result < 0) {
        *header = store->committed;
        memset(store->node_links, 0, sizeof store->node_links);
    }
    if (result < 0 || store->is_draft)
        return result;
    if (header->flags & HEADER_UNSYNCED)
        return header_write(store, store->slot);
    header->flags |= HEADER_UNSYNCED;
    header->unsynced_since = clock_now(CLOCK_REALTIME) / SECOND;
    result = header_write(store, store->slot);
    if (result == 0)
        stored_announce_writer(store->fd);
    return result;
}

void store_note_untidy(struct store *store, uint64_t first_block, uint64_t end_block) {
    struct block_range *range = store->untidy, *unused = range + store->untidy_count;
    while (range < unused && (range->end < first_block || end_block < range->first))
        range++;
    if (range < unused)
        *range =
            (struct block_range){smaller(range->first, first_block), larger(range->end, end_block)};
    else if (store->untidy_count < UNTIDY_LIMIT)
        store->untidy[store->untidy_count++] = (struct block_range){first_block, end_block};
}

/* Punches out that place of each block that does not use it. */
static void tidy(struct store *store, struct block_range range, unsigned place) {
    uint64_t start = 0, end = 0;
    for (uint64_t block = range.first; block < range.end && !tree_load(store, block); block++) {
        uint64_t offset = page_offset(&store->header, -1, block, place);
        if (leaf_link(store, block)->place == place)
            continue;
        if (offset != end) {
            stored_punch(store->fd, start, end);
            start = offset;
        }
        end = offset + BLOCK_BYTES;
    }
    stored_punch(store->fd, start, end);
}

static bool is_worth_tidying(const struct store *store) {
    uint64_t count = 0;
    for (size_t i = 0; i < store->untidy_count; i++)
        count += store->untidy[i].end - store->untidy[i].first;
    return count >= UNTIDY_BLOCKS || store->untidy_count == UNTIDY_LIMIT;
}

long store_sync(struct store *store, enum sync_reason reason) {
    struct header *header = &store->header;
    bool has_changes = header->flags & HEADER_UNSYNCED || store->may_not_be_durable;
    bool flushes = (has_changes || reason < SYNC_CHANGES) && !is_temporary(store->rule);
    long result = flushes ? stored_sync(store->fd, reason != SYNC_ALL) : 0;
    if (result < 0 && has_changes) {
        store->has_failed_sync = true;
        stored_drop_cache(store->fd);
    }
    result = result ?: store->has_failed_sync ? -EIO : 0;
    if (result == 0 && has_changes) {
        links_settle(header->roots, LEVEL_COUNT);
        header->flags = (header->flags & ~HEADER_UNSYNCED) | HEADER_WAS_SYNCED;
        result = header_write(store, !store->slot);
    }
    if (result < 0)
        return result;
    store->may_not_be_durable = false;
    if (reason >= SYNC_LEAVING || is_worth_tidying(store))
        for (; store->untidy_count; store->untidy_count--)
            for (unsigned place = 1; place <= PLACE_COUNT; place++)
                tidy(store, store->untidy[store->untidy_count - 1], place);
    return 0;
}
