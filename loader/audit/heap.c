#include "audit/heap.h"

#define SMALLEST_CLASS 5
#define LARGEST_CLASS 17 /* of those that are kept for reuse */

/* A block's size is a power of two, and this is its start. */
struct block {
    uint64_t class;
    struct block *next_free;
};

static struct block *free_blocks[LARGEST_CLASS + 1];

static void add_free(struct block *block, uint64_t class) {
    *block = (struct block){class, free_blocks[class]};
    free_blocks[class] = block;
}

static struct block *new_block(uint64_t class) {
    size_t size = 1ULL << MAX(class, LARGEST_CLASS);
    uint8_t *pages = allocate_pages(size);
    if (!pages) {
        fail("out of memory for the audit; free some, or raise `ulimit -v`");
    }
    for (size_t at = 1ULL << class; at < size; at += 1ULL << class) {
        add_free((struct block *)(pages + at), class);
    }
    ((struct block *)pages)->class = class;
    return (struct block *)pages;
}

void *heap_allocate(size_t size) {
    uint64_t class = WORD_BITS - __builtin_clzll(size + sizeof(struct block) - 1);
    class = MAX(class, SMALLEST_CLASS);
    struct block *block = class <= LARGEST_CLASS ? free_blocks[class] : NULL;
    if (!block) {
        return new_block(class) + 1;
    }
    free_blocks[class] = block->next_free;
    return memset(block + 1, 0, size);
}

void heap_release(void *memory) {
    if (!memory) {
        return;
    }
    struct block *block = (struct block *)memory - 1;
    if (block->class > LARGEST_CLASS) {
        host_syscall(__NR_munmap, block, 1ULL << block->class);
    } else {
        add_free(block, block->class);
    }
}
