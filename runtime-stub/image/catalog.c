#include "image/catalog.h"

#include <linux/limits.h>
#include <linux/stat.h>

#include "boundary/arena.h"
#include "image/blob.h"
#include "state/enclave.h"
#include "state/process.h"

static_assert(BLOB_CHUNK_SIZE % sizeof(struct catalog_entry) == 0, "no entry spans two chunks");

void catalog_start(void) {
    size_t count = manifest()->catalog.size / BLOB_CHUNK_SIZE + 1;
    current_process()->catalog_chunks = arena_require(count * sizeof(uint8_t *));
}

static uint8_t *load_chunk(uint8_t **kept, uint64_t offset) {
    uint8_t *chunk = arena_require(BLOB_CHUNK_SIZE);
    blob_read(&manifest()->catalog, offset, chunk, BLOB_CHUNK_SIZE);
    uint8_t *earlier = NULL;
    if (__atomic_compare_exchange_n(kept, &earlier, chunk, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return chunk;
    arena_free(chunk);
    return earlier;
}

static uint8_t *byte_at(uint64_t offset) {
    uint8_t **kept = &current_process()->catalog_chunks[offset / BLOB_CHUNK_SIZE];
    uint8_t *chunk = __atomic_load_n(kept, __ATOMIC_ACQUIRE);
    if (!chunk)
        chunk = load_chunk(kept, align_down(offset, BLOB_CHUNK_SIZE));
    return chunk + offset % BLOB_CHUNK_SIZE;
}

const struct catalog_entry *catalog_entry_at(uint32_t index) {
    struct catalog_entry *entry = (void *)byte_at(index * sizeof(struct catalog_entry));
    /* catalog_inode needs the index, which an entry's address does not give, since the chunks are
     * allocated one by one. So a spare field keeps it. */
    if (entry->content.reserved != index)
        entry->content.reserved = index;
    return entry;
}

uint64_t catalog_inode(const struct catalog_entry *entry) {
    return entry->content.reserved + 1ULL;
}

size_t catalog_string(uint32_t offset, char *buffer, size_t capacity) {
    size_t length = 0;
    for (; length + 1 < capacity && *byte_at(offset + length); length++)
        buffer[length] = (char)*byte_at(offset + length);
    buffer[length] = '\0';
    return length;
}

int catalog_compare_name(const char *name, const struct catalog_entry *entry) {
    for (size_t i = 0;; i++) {
        int difference = (uint8_t)name[i] - *byte_at(entry->name + i);
        if (difference || !name[i])
            return difference;
    }
}

const struct catalog_entry *catalog_child(const struct catalog_entry *directory, const char *name) {
    uint32_t low = directory->first_child, high = low + directory->child_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        const struct catalog_entry *child = catalog_entry_at(middle);
        int order = catalog_compare_name(name, child);
        if (order == 0)
            return child;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

size_t catalog_path(const struct catalog_entry *entry, char *buffer, size_t capacity) {
    size_t start = capacity;
    do {
        char name[NAME_MAX + 1];
        size_t length = catalog_string(entry->name, name, sizeof name);
        if (length + 2 > start) {
            buffer[0] = '\0';
            return 0;
        }
        start -= length + 1;
        buffer[start] = '/';
        memcpy(buffer + start + 1, name, length);
        entry = catalog_entry_at(entry->parent);
    } while (entry != catalog_entry_at(0));
    memmove(buffer, buffer + start, capacity - start);
    buffer[capacity - start] = '\0';
    return capacity - start;
}

const struct catalog_entry *catalog_next(const struct catalog_entry *entry) {
    /* The root's name is the first string, and so lies just past the last entry. */
    uint64_t index = entry ? catalog_inode(entry) : 0;
    return index < catalog_entry_at(0)->name / sizeof *entry ? catalog_entry_at(index) : NULL;
}

bool catalog_has_library_named(const char *name) {
    for (const struct catalog_entry *entry = NULL; (entry = catalog_next(entry));)
        if ((S_ISLNK(entry->mode) || entry->flags & ENTRY_CODE) &&
            !catalog_compare_name(name, entry))
            return true;
    return false;
}
