/* An encrypted file as the host stores it; docs/reference/encrypted-format.md has the reasons.
 *
 * Page 0 has two slots for a header. The other pages are blocks of content and nodes of the trees
 * above them, each encrypted under the nonce and tag that its parent holds. A page has three
 * places: one for the last sync, one for now, and one for the change that is under way. */
#pragma once
#include "crypto/crypto.h"

#define ENCRYPTED_MAGIC "SGXRWENC"
#define ENCRYPTED_VERSION 2

#define BLOCK_BYTES 4096
#define FAN_OUT_BITS 7
#define FAN_OUT (1 << FAN_OUT_BITS)
#define LEVEL_COUNT 4
#define LARGEST_FILE ((uint64_t)BLOCK_BYTES << FAN_OUT_BITS * LEVEL_COUNT)
#define PLACE_COUNT 3
#define NAME_COUNT 14

/* A file's id or a name's tag. 0 is none. */
typedef unsigned __int128 label;

struct link {
    uint8_t nonce[NONCE_SIZE];
    uint16_t place : 2; /* 0 if all below is zeros */
    uint16_t kept : 2;  /* its place at the last sync */
    uint16_t unused : 12;
    uint16_t size; /* how much of the page is stored; the rest is zeros */
    uint8_t tag[AES_TAG_SIZE];
};

struct node {
    struct link links[FAN_OUT];
};

/* All that is needed to derive the file's key again. */
struct key_source {
    uint8_t key_id[16];
    uint8_t cpu_svn[16];
    uint16_t isv_svn;
    uint16_t reserved;
};

/* Authenticated, but not encrypted. */
struct preamble {
    char magic[8];
    uint32_t version;
    union {
        uint32_t key_check;
        uint32_t pending_count; /* in version 1 */
    };
    struct key_source key_source;
};

enum file_kind { KIND_FILE, KIND_LINK, KIND_RECORD, KIND_COUNT };

#define HEADER_UNSYNCED 0x1
#define HEADER_WAS_SYNCED 0x2
#define HEADER_FIXED_WIDTH 0x4
#define HEADER_FLAGS 0x7

struct header {
    struct preamble preamble;
    uint8_t nonce[NONCE_SIZE];
    uint8_t tag[AES_TAG_SIZE];

    /* Encrypted from here on. */
    uint64_t size, generation;
    label id;
    uint64_t base, width; /* in pages */
    uint32_t kind, flags;
    uint64_t unsynced_since;
    label reserved;
    /* Root i is a node of level i. It covers the blocks beyond the reach of the lower roots. */
    struct link roots[LEVEL_COUNT];
    label names[NAME_COUNT];
};

#define HEADER_CLEAR_BYTES offsetof(struct header, size)

static_assert(sizeof(struct node) == BLOCK_BYTES && HEADER_CLEAR_BYTES == 80);
static_assert(sizeof(struct header) == 512, "a disk must write it whole or not at all");

/* How many blocks lie under a node. Level 0 is a leaf, and level -1 a block. */
static inline uint64_t blocks_under(int level) {
    return 1ULL << FAN_OUT_BITS * (level + 1);
}

/* The row that holds each block once, with the three places of a node before its first block. */
static inline uint64_t block_unit(uint64_t block) {
    uint64_t node_count = 0;
    for (int level = 0; level < LEVEL_COUNT; level++)
        node_count += block / blocks_under(level) + (!level || block >= blocks_under(level - 1));
    return block + PLACE_COUNT * node_count;
}

/* The row is cut into stretches that double in length, and each is stored in three lanes. */
static inline uint64_t unit_offset(const struct header *header, uint64_t unit, unsigned lane) {
    uint64_t start = 0, width = header->width;
    if (unit >= width)
        start = width = width << (63 - __builtin_clzll(unit / width));
    return (header->base + PLACE_COUNT * start + lane * width + unit - start) * BLOCK_BYTES;
}

/* Of the block, or of the node of that level above it. */
static inline uint64_t page_offset(const struct header *header, int level, uint64_t block,
                                   unsigned place) {
    if (level < 0)
        return unit_offset(header, block_unit(block), place - 1);
    uint64_t first =
        larger(align_down(block, blocks_under(level)), level ? blocks_under(level - 1) : 0);
    return unit_offset(header, block_unit(first) - PLACE_COUNT * (level + 1ULL) + place - 1, 0);
}
