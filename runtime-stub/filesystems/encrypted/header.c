/* The header: the root of all trust in a file. Reads both slots, and decides which counts. */
#include "cpu/cpu.h"
#include "filesystems/encrypted/file_key.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"

#define BODY_BYTES (sizeof(struct header) - HEADER_CLEAR_BYTES)

struct candidate {
    long verdict;
    struct header header;
    uint8_t key[AES_KEY_SIZE];
};

static struct cipher_context header_context(const struct header *header, const uint8_t *key) {
    return (struct cipher_context){key, header->nonce, &header->preamble, sizeof header->preamble};
}

static bool is_blank(const struct header *header) {
    static const struct header blank;
    return memcmp(header, &blank, sizeof blank) == 0;
}

static bool has_same_key(const struct header *one, const struct header *other) {
    return memcmp(&one->preamble, &other->preamble, sizeof one->preamble) == 0;
}

/* `known_key` saves deriving one, and may be NULL. */
static long decrypt_slot(struct store *store, struct candidate *slot, const uint8_t *known_key) {
    struct header *header = &slot->header;
    if (memcmp(header->preamble.magic, ENCRYPTED_MAGIC, sizeof header->preamble.magic) != 0)
        return NOT_ENCRYPTED;
    if (header->preamble.version == 1)
        return format_1_header(store, header, slot->key);
    if (header->preamble.version != ENCRYPTED_VERSION)
        return header->preamble.version ? NEWER_FORMAT : DAMAGED;
    struct file_key derived = {.check = header->preamble.key_check};
    long result = known_key ? 0 : file_key(&derived, store->rule, &header->preamble);
    if (result < 0 || derived.check != header->preamble.key_check)
        return result ?: WRONG_KEY;
    memcpy(slot->key, known_key ?: derived.key, sizeof slot->key);
    struct cipher_context context = header_context(header, slot->key);
    if (!aead_decrypt(&context, &header->size, &header->size, BODY_BYTES, header->tag))
        return DAMAGED;
    if (header->reserved || header->kind >= KIND_COUNT || header->flags & ~HEADER_FLAGS)
        return NEWER_FORMAT;
    /* Anyone who has the secret can make a header that decrypts. */
    return header->size <= LARGEST_FILE && header->width ? 0 : DAMAGED;
}

/* Returns the index of the slot that counts, or a verdict. */
static long choose_slot(struct store *store, struct candidate slots[2]) {
    for (size_t i = 0; i < 2; i++) {
        const uint8_t *key = has_same_key(&slots[i].header, &store->header) ? store->key : NULL;
        if (i && !slots[0].verdict && has_same_key(&slots[0].header, &slots[1].header))
            key = slots[0].key;
        slots[i].verdict = decrypt_slot(store, &slots[i], key);
    }
    long first = slots[0].verdict, second = slots[1].verdict;
    if (first == NEWER_FORMAT || second == NEWER_FORMAT)
        return NEWER_FORMAT;
    if (!first || !second)
        return first || (!second && slots[1].header.generation > slots[0].header.generation);
    if (first == second || first == NOT_ENCRYPTED || second == NOT_ENCRYPTED)
        return first == NOT_ENCRYPTED ? second : first;
    return DAMAGED;
}

/* An open file goes only forward: another process may change it, or renew its key. */
static bool may_follow(const struct store *store, const struct header *next) {
    const struct header *known = &store->committed;
    if (!known->preamble.version)
        return !store->name || has_name(next, store->name);
    if (next->id != known->id || next->generation < known->generation)
        return false;
    if (next->generation == known->generation)
        return memcmp(next->tag, known->tag, sizeof next->tag) == 0;
    return has_same_key(next, known) ||
           key_source_is_current(&next->preamble.key_source, store->rule);
}

static void adopt(struct store *store, const struct candidate *slot) {
    if (!has_same_key(&slot->header, &store->header))
        store->has_current_key =
            slot->header.preamble.version == ENCRYPTED_VERSION &&
            key_source_is_current(&slot->header.preamble.key_source, store->rule);
    store->has_foreign_writes |= slot->header.size != store->header.size;
    for (size_t i = 0; i < LEVEL_COUNT; i++)
        store->has_foreign_writes |=
            memcmp(slot->header.roots[i].tag, store->header.roots[i].tag, AES_TAG_SIZE) != 0;
    store->header = slot->header;
    memcpy(store->key, slot->key, sizeof store->key);
    if (!(store->header.flags & HEADER_UNSYNCED))
        links_settle(store->header.roots, LEVEL_COUNT);
}

/* For an unsynced header whose writer is gone, and which may so be ahead of its pages. */
static long recover(struct store *store, struct candidate *synced) {
    long result = store_check_fresh(store);
    store->may_not_be_durable = result == 0;
    if (result != DAMAGED || (synced->verdict && store->header.flags & HEADER_WAS_SYNCED))
        return result;
    if (synced->verdict) {
        store->header.size = store->header.flags = 0;
        memset(store->header.roots, 0, sizeof store->header.roots);
    } else if (synced->header.id == store->header.id) {
        synced->header.generation = store->header.generation;
        synced->header.flags = (synced->header.flags & ~HEADER_UNSYNCED) | HEADER_WAS_SYNCED;
        adopt(store, synced);
    } else {
        return DAMAGED;
    }
    store->has_lost_writes = true;
    return 0;
}

long store_refresh(struct store *store, bool is_locked) {
    struct header stored[2] = {};
    long result = stored_fetch(store->fd, stored, sizeof stored);
    if (result < 0 || memcmp(stored, store->slots, sizeof stored) == 0)
        return result;
    struct candidate slots[2] = {{.header = stored[0]}, {.header = stored[1]}};
    long slot = choose_slot(store, slots);
    if (slot < 0 || !may_follow(store, &slots[slot].header))
        return slot < 0 ? slot : DAMAGED;

    uint32_t flags = slots[slot].header.flags;
    bool is_doubtful = !store->committed.preamble.version && flags & HEADER_UNSYNCED;
    /* A slot that does not decrypt may be the newer one, caught in the middle of a write. */
    if (!is_locked && (is_doubtful || (slots[!slot].verdict && !is_blank(&stored[!slot]))))
        return -EAGAIN;
    adopt(store, &slots[slot]);
    store->may_not_be_durable |= slots[!slot].verdict && flags & HEADER_WAS_SYNCED;
    if (is_doubtful && !stored_has_writer(store->fd))
        result = recover(store, &slots[!slot]);
    if (result < 0)
        return store_commit(store, result);
    store->committed = store->header;
    store->slot = slot;
    memcpy(store->slots, stored, sizeof stored);
    return 0;
}

long header_start(struct store *store, enum file_kind kind) {
    struct header header = {.preamble.version = ENCRYPTED_VERSION,
                            .base = 1,
                            .width = 1,
                            .kind = kind,
                            .names = {store->name == UNKNOWN_NAME ? 0 : store->name}};
    memcpy(header.preamble.magic, ENCRYPTED_MAGIC, sizeof header.preamble.magic);
    key_source_create(&header.preamble.key_source, store->rule);
    random_fill(&header.id, sizeof header.id);
    struct file_key derived;
    long result = file_key(&derived, store->rule, &header.preamble);
    if (result < 0)
        return result;
    header.preamble.key_check = derived.check;
    store->header = header;
    memcpy(store->key, derived.key, sizeof store->key);
    store->has_current_key = true;
    return 0;
}

long header_write(struct store *store, unsigned slot) {
    struct header *header = &store->header;
    header->generation++;
    random_fill(header->nonce, sizeof header->nonce);
    struct header stored = *header;
    struct cipher_context context = header_context(header, store->key);
    aead_encrypt(&context, &stored.size, &stored.size, BODY_BYTES, stored.tag);
    memcpy(header->tag, stored.tag, sizeof header->tag);

    long result = stored_put(store->fd, &stored, sizeof stored, slot * sizeof stored);
    if (result < 0)
        return store_commit(store, result);
    store->committed = *header;
    store->slots[store->slot = slot] = stored;
    return 0;
}
