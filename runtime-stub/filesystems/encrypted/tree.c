/* The trees that tie each block to its place and to the header, so that none can be moved or be
 * replaced by an older one. */
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"

void page_encrypt(const struct store *store, struct link *link, uint64_t untrusted_page,
                  const void *plaintext, size_t size) {
    uint8_t ciphertext[BLOCK_BYTES];
    unsigned spare = 1;
    while (spare == link->place || spare == link->kept)
        spare++;
    link->place = spare;
    link->size = size;
    struct cipher_context context = {.key = store->key, .nonce = link->nonce};
    aead_encrypt(&context, ciphertext, plaintext, size, link->tag);
    copy_to_untrusted(untrusted_page, ciphertext, size);
}

bool page_decrypt(const struct store *store, const struct link *link, void *plaintext,
                  uint64_t untrusted_page) {
    struct cipher_context context = {.key = store->key, .nonce = link->nonce};
    size_t size = smaller(link->size, BLOCK_BYTES);
    copy_from_untrusted(plaintext, untrusted_page, size);
    memset((uint8_t *)plaintext + size, 0, BLOCK_BYTES - size);
    return aead_decrypt(&context, plaintext, plaintext, size, link->tag);
}

void links_settle(struct link *links, size_t count) {
    for (size_t i = 0; i < count; i++)
        links[i].kept = links[i].place;
}

static int root_level(uint64_t block) {
    int level = 0;
    while (block >= blocks_under(level))
        level++;
    return level;
}

/* To the node of that level above the block, or to the block. The nodes above must be loaded. */
static struct link *link_to(struct store *store, int level, uint64_t block) {
    if (level >= 0 && level == root_level(block))
        return &store->header.roots[level];
    return &store->nodes[level + 1].links[block / blocks_under(level) % FAN_OUT];
}

static long load_node(struct store *store, int level, uint64_t block) {
    const struct link *link = link_to(store, level, block);
    struct link *loaded = &store->node_links[level];
    struct node *node = &store->nodes[level];
    if (link->place && memcmp(link, loaded, sizeof *link) == 0)
        return 0;
    *loaded = (struct link){};
    if (!link->place) {
        memset(node, 0, sizeof *node);
        return 0;
    }
    SCOPED_STAGING();
    size_t size = smaller(link->size, BLOCK_BYTES);
    long untrusted_page =
        stored_read(store->fd, size, stored_offset(store, level, block, link->place));
    if (is_error(untrusted_page) || !page_decrypt(store, link, node, untrusted_page))
        return is_error(untrusted_page) ? untrusted_page : DAMAGED;
    /* A sync rewrites no node, so what one says of kept places holds only until the next sync. */
    if (link->place == link->kept)
        links_settle(node->links, FAN_OUT);
    *loaded = *link;
    return 0;
}

long tree_load(struct store *store, uint64_t block) {
    long result = 0;
    for (int level = root_level(block); level >= 0 && result == 0; level--)
        result = load_node(store, level, block);
    return result;
}

long tree_find(struct store *store, uint64_t block, uint64_t end, bool only_fresh) {
    while (block < end) {
        int level = root_level(block);
        for (const struct link *link; (link = link_to(store, level, block))->place &&
                                      !(only_fresh && link->place == link->kept);
             level--) {
            long result = level < 0 ? 0 : load_node(store, level, block);
            if (level < 0 || result < 0)
                return result ?: (long)block;
        }
        block = align_down(block, blocks_under(level)) + blocks_under(level);
    }
    return (long)end;
}

/* Leaving out the unused end of a node makes appends and small files cheaper. */
static size_t used_size(const struct node *node) {
    size_t count = FAN_OUT;
    while (count > 1 && !node->links[count - 1].place && !node->links[count - 1].kept)
        count--;
    return count * sizeof(struct link);
}

long tree_save(struct store *store, uint64_t block) {
    SCOPED_STAGING();
    uint64_t untrusted_page = staging_allocate(BLOCK_BYTES);
    long result = untrusted_page ? 0 : -ENOMEM;
    for (int level = 0; level <= root_level(block) && result == 0; level++) {
        struct link *link = link_to(store, level, block);
        random_fill(link->nonce, sizeof link->nonce);
        page_encrypt(store, link, untrusted_page, &store->nodes[level],
                     used_size(&store->nodes[level]));
        store->node_links[level] = *link;
        result = stored_write(store->fd, untrusted_page, link->size,
                              page_offset(&store->header, level, block, link->place));
    }
    return result;
}
