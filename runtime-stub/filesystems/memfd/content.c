#include "filesystems/memfd/content.h"

#include "boundary/arena.h"
#include "boundary/report.h"
#include "marshal/program_memory.h"
#include "memory/map.h"
#include "policy/policy.h"

#define CHUNK_SIZE (15 * PAGE_SIZE) /* with its header, it fits a block of the arena */

struct view {
    struct shared_copy copy;
    struct content *content;
    uint64_t first_page; /* in the file */
    bool is_writable;
    bool is_unmapped[];
};

static const uint8_t zeros[PAGE_SIZE];

static long save_view(struct shared_copy *copy, uint64_t start, uint64_t end,
                      enum write_back_reason reason);

/* The list also holds the copies of other files. */
static struct view *next_view(const struct content *content, struct shared_copy *copy) {
    while (copy && (copy->write_back != save_view || ((struct view *)copy)->content != content))
        copy = copy->next;
    return (struct view *)copy;
}

#define FOR_EACH_VIEW(name, content)                                                               \
    for (struct view * (name) = next_view(content, first_shared_copy()); (name);                   \
         (name) = next_view(content, (name)->copy.next))

/* Where the view shows that byte of the file, or 0. */
static uint64_t address_in(const struct view *view, uint64_t offset) {
    uint64_t index = offset / PAGE_SIZE - view->first_page;
    if (index >= (view->copy.end - view->copy.address) / PAGE_SIZE || view->is_unmapped[index])
        return 0;
    return view->copy.address + index * PAGE_SIZE + offset % PAGE_SIZE;
}

static uint8_t *stored_at(const struct content *content, uint64_t offset) {
    size_t index = offset / CHUNK_SIZE;
    uint8_t *chunk = index < content->chunk_count ? content->chunks[index] : NULL;
    return chunk ? chunk + offset % CHUNK_SIZE : NULL;
}

static bool add_chunk(struct content *content, size_t index) {
    if (index >= content->chunk_count) {
        size_t count = 2 * index + 1;
        uint8_t **chunks = arena_allocate_for_program(count * sizeof *chunks);
        if (!chunks)
            return false;
        memcpy(chunks, content->chunks, content->chunk_count * sizeof *chunks);
        arena_free(content->chunks);
        content->chunks = chunks;
        content->chunk_count = count;
    }
    content->chunks[index] = arena_allocate_for_program(CHUNK_SIZE);
    return content->chunks[index];
}

/* Within one page. */
static bool store(struct content *content, const uint8_t *bytes, size_t size, uint64_t offset) {
    if (!stored_at(content, offset) && memcmp(bytes, zeros, size) == 0)
        return true;
    if (!stored_at(content, offset) && !add_chunk(content, offset / CHUNK_SIZE))
        return false;
    memcpy(stored_at(content, offset), bytes, size);
    return true;
}

static size_t part_in_page(uint64_t offset, size_t size) {
    return smaller(size, PAGE_SIZE - offset % PAGE_SIZE);
}

long content_read(struct content *content, uint8_t *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0, part; done < size; done += part) {
        part = part_in_page(offset + done, size - done);
        memcpy(bytes + done, stored_at(content, offset + done) ?: zeros, part);
        /* A page that cannot be read was saved when it lost that right. */
        FOR_EACH_VIEW(view, content) {
            if (address_in(view, offset + done))
                copy_from_program(bytes + done, address_in(view, offset + done), part);
        }
    }
    return (long)size;
}

long content_write(struct content *content, const uint8_t *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0, part; done < size; done += part) {
        const uint8_t *source = bytes ? bytes + done : zeros;
        part = part_in_page(offset + done, size - done);
        if (!store(content, source, part, offset + done))
            return done ? (long)done : -ENOSPC;
        FOR_EACH_VIEW(view, content) {
            if (address_in(view, offset + done))
                overwrite_program_memory(address_in(view, offset + done), source, part);
        }
    }
    return (long)size;
}

/* A mapping has no pages past the end of its file, so it gets them as the file grows. */
static void show_size(const struct view *view, uint64_t old_size) {
    uint64_t start = view->first_page * PAGE_SIZE, size = view->content->size;
    uint64_t end = smaller(larger(size, old_size), start + (view->copy.end - view->copy.address));
    for (uint64_t at = larger(smaller(size, old_size), start), part; at < end; at += part) {
        uint64_t address = address_in(view, at);
        part = part_in_page(at, PAGE_SIZE);
        if (address && overwrite_program_memory(address, zeros, part) < 0 && at < size)
            memory_add_copied_pages(align_down(address, PAGE_SIZE), address + part, NULL);
    }
}

void content_resize(struct content *content, uint64_t size) {
    uint64_t old_size = content->size;
    if (size < old_size && stored_at(content, size))
        memset(stored_at(content, size), 0, CHUNK_SIZE - size % CHUNK_SIZE);
    for (size_t i = size / CHUNK_SIZE + 1; size < old_size && i < content->chunk_count; i++) {
        arena_free(content->chunks[i]);
        content->chunks[i] = NULL;
    }
    content->size = size;
    FOR_EACH_VIEW(view, content) {
        show_size(view, old_size);
    }
}

static long save_view(struct shared_copy *copy, uint64_t start, uint64_t end,
                      enum write_back_reason reason) {
    struct view *view = (struct view *)copy;
    uint8_t page[PAGE_SIZE];
    bool has_readers = view->content->references > 1 || reason != WRITE_BACK_UNMAP;
    for (size_t i = (start - copy->address) / PAGE_SIZE; copy->address + i * PAGE_SIZE < end; i++) {
        uint64_t offset = (view->first_page + i) * PAGE_SIZE, size = view->content->size;
        size_t part = part_in_page(0, size - smaller(size, offset));
        if (view->is_unmapped[i])
            continue;
        if (view->is_writable && has_readers && part &&
            copy_from_program(page, address_in(view, offset), part) == 0 &&
            !store(view->content, page, part, offset))
            abort_enclave("no memory is left to keep the content of a memfd; close it before it is "
                          "unmapped, or raise the manifest's memory settings");
        view->is_unmapped[i] = reason == WRITE_BACK_UNMAP;
        copy->mapped_count -= view->is_unmapped[i];
    }
    return 0;
}

static void release_view(struct shared_copy *copy) {
    content_release(((struct view *)copy)->content);
    arena_free(copy);
}

/* An enclave's page has one address, so a store through one view could not show in another. */
static bool conflicts(const struct content *content, uint64_t offset, bool is_writable) {
    FOR_EACH_VIEW(view, content) {
        if (address_in(view, offset) && (is_writable || view->is_writable))
            return true;
    }
    return false;
}

long content_add_view(struct content *content, uint64_t address, uint64_t size, uint64_t offset,
                      bool is_writable) {
    for (uint64_t at = 0; at < size; at += PAGE_SIZE)
        if (conflicts(content, offset + at, is_writable) && !policy_allows_shared_memory(NULL))
            return -EACCES;
    size_t page_count = size / PAGE_SIZE;
    struct view *view = arena_allocate(sizeof *view + page_count);
    if (!view)
        return -ENOMEM;
    *view = (struct view){{NULL, address, address + size, page_count, save_view, release_view, 0},
                          content,
                          offset / PAGE_SIZE,
                          is_writable};
    __atomic_add_fetch(&content->references, 1, __ATOMIC_RELAXED);
    add_shared_copy(&view->copy);
    for (uint64_t at = 0; at < size && offset + at < content->size; at += PAGE_SIZE) {
        memory_add_copied_pages(address + at, address + at + PAGE_SIZE, NULL);
        overwrite_program_memory(address + at, stored_at(content, offset + at) ?: zeros, PAGE_SIZE);
    }
    return 0;
}

bool content_has_writable_view(const struct content *content) {
    FOR_EACH_VIEW(view, content) {
        if (view->is_writable)
            return true;
    }
    return false;
}

void content_release(struct content *content) {
    if (__atomic_sub_fetch(&content->references, 1, __ATOMIC_ACQ_REL))
        return;
    for (size_t i = 0; i < content->chunk_count; i++)
        arena_free(content->chunks[i]);
    arena_free(content->chunks);
    arena_free(content);
}
