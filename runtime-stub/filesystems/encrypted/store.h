/* The content of one encrypted file. Results are 0, a count or an errno. To change a file, hold its
 * lock from store_refresh on. A change that fails or is cut short has no effect. */
#pragma once
#include "abi/policy.h"
#include "files/files.h"
#include "filesystems/encrypted/format.h"
#include "filesystems/encrypted/verdicts.h"

/* The most blocks that change in one step. They share a leaf. */
#define BATCH_BLOCKS 64
#define BATCH_BYTES ((uint64_t)BATCH_BLOCKS * BLOCK_BYTES)
#define UNTIDY_LIMIT 256

/* The tag of a name that is not known. It lets no other file's header in. */
#define UNKNOWN_NAME 1

struct block_range {
    uint32_t first, end;
};

struct store {
    int fd;                       /* set for each operation, as descriptors come and go */
    const struct path_rule *rule; /* NULL for the secret that everyone knows */
    label name; /* that it was opened by, for a file that has no header of this version yet */

    struct header header;    /* decrypted; its version is 0 while the file is blank */
    struct header committed; /* the same, without a change that is under way */
    struct header slots[2];  /* as the host last showed them, or was given them */
    unsigned slot;           /* the one that changes go to */
    uint8_t key[AES_KEY_SIZE];
    bool has_current_key;
    bool is_draft;           /* no header is written for it yet */
    bool may_not_be_durable; /* so the other slot must not be relied on until after a sync */
    bool has_failed_sync;    /* Linux tells that once, so no later sync may vouch for the pages */
    bool has_lost_writes, has_foreign_writes; /* news, which the caller clears */

    /* The nodes above the block last used, and the links that they match. */
    struct node nodes[LEVEL_COUNT];
    struct link node_links[LEVEL_COUNT];

    /* Blocks that have left a place, which can be punched out after the next sync. */
    size_t untidy_count;
    struct block_range untidy[UNTIDY_LIMIT];

    /* Version 1: blocks that match either their link here or the tree's. */
    uint64_t first_pending;
    struct link pending[BATCH_BLOCKS];
};

static inline bool has_name(const struct header *header, label name) {
    for (size_t i = 0; name && i < NAME_COUNT; i++)
        if (header->names[i] == name)
            return true;
    return false;
}

/* header.c */

/* Reads the header, which another process may have changed, and never takes an older one. Without
 * the file's lock, an error may only mean that the lock is needed. */
long store_refresh(struct store *store, bool is_locked);
/* For a store that has no header: makes one in memory, for an empty file with a new key. */
long header_start(struct store *store, enum file_kind kind);
long header_write(struct store *store, unsigned slot);

/* commit.c */

/* Before each change. */
long store_prepare(struct store *store);
/* Makes the change in memory real if `result` is 0, and otherwise drops it. */
long store_commit(struct store *store, long result);
long store_sync(struct store *store, enum sync_reason reason);
void store_note_untidy(struct store *store, uint64_t first_block, uint64_t end_block);

/* renewal.c */

/* Encrypts the file again, in this version and under the key of today's security versions. */
long store_renew(struct store *store);
/* Cuts the host's file to its pages, for a file that was written in one go. */
long store_trim(struct store *store);

/* format_1.c */

/* Reads the host's header of version 1, and gives it in today's shape. */
long format_1_header(struct store *store, struct header *header, uint8_t key[AES_KEY_SIZE]);
uint64_t format_1_offset(int level, uint64_t block, unsigned place);

/* tree.c */

/* Loads the nodes above `block`. Its link, and its neighbours', are then in the leaf. */
long tree_load(struct store *store, uint64_t block);
/* Writes those nodes to their spare places, and points the header in memory at them. */
long tree_save(struct store *store, uint64_t block);
/* The first block from `block` on that exists, and has changed since the last sync if that is asked
 * for; or else `end`. */
long tree_find(struct store *store, uint64_t block, uint64_t end, bool only_fresh);

static inline struct link *leaf_link(struct store *store, uint64_t block) {
    return &store->nodes[0].links[block % FAN_OUT];
}

static inline uint64_t stored_offset(const struct store *store, int level, uint64_t block,
                                     unsigned place) {
    return (store->header.preamble.version == 1 ? format_1_offset(level, block, place)
                                                : page_offset(&store->header, level, block, place));
}

/* Takes the links' places for those of the last sync. */
void links_settle(struct link *links, size_t count);
/* Encrypts a page into host memory by the nonce in `link`, and moves that to its spare place. */
void page_encrypt(const struct store *store, struct link *link, uint64_t untrusted_page,
                  const void *plaintext, size_t size);
bool page_decrypt(const struct store *store, const struct link *link, void *plaintext,
                  uint64_t untrusted_page);

/* reading.c */

long store_read(struct store *store, void *buffer, size_t size, uint64_t offset);
/* Shows a range of the file in pieces, with NULL for a hole. `start` is a multiple of a block. */
typedef long store_visitor(void *context, const void *bytes, size_t size, uint64_t offset);
long store_visit(struct store *store, uint64_t start, uint64_t end, store_visitor *visit,
                 void *context);
/* Whether all that was written since the last sync has reached the disk: 0, or DAMAGED. */
long store_check_fresh(struct store *store);
/* How many of the blocks from `block` on, whose links these are, follow each other on the host. */
size_t run_length(const struct store *store, const struct link *links, uint64_t block,
                  size_t count);

/* writing.c */

/* NULL for `bytes` makes a hole, and never makes the file longer. */
long store_write(struct store *store, const void *bytes, size_t size, uint64_t offset);
/* Returns 0 once all is written. */
long store_write_all(struct store *store, const void *bytes, size_t size, uint64_t offset);
long store_resize(struct store *store, uint64_t size);
