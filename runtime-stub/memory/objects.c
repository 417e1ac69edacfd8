/* Rewritten programs and libraries in memory: their patches, trampolines and address maps. */
#include "boundary/arena.h"
#include "boundary/gate.h"
#include "image/blob.h"
#include "memory/address_space.h"
#include "memory/object.h"
#include "state/shuffle_hooks.h"

static size_t tables_size(const struct rewrite_header *header) {
    return header->patch_count * sizeof(struct rewrite_patch) +
           header->map_count * sizeof(struct rewrite_map_entry);
}

static const struct rewrite_map_entry *map_of(const struct object *object) {
    return (const void *)(object->patches + object->header.patch_count);
}

static uint64_t trampolines_offset(const struct object *object) {
    return sizeof object->header + tables_size(&object->header);
}

static uint64_t span_of(const struct rewrite_header *header) {
    return header->trampolines + align_up(header->trampolines_size, PAGE_SIZE) + header->room;
}

static bool read_header(const struct catalog_entry *entry, uint64_t offset,
                        struct rewrite_header *header) {
    if (!entry || !entry->rewrite.size)
        return false;
    blob_read(&entry->rewrite, 0, header, sizeof *header);
    return offset == header->image_file_offset;
}

uint64_t object_span(const struct catalog_entry *entry, uint64_t offset) {
    struct rewrite_header header;
    return read_header(entry, offset, &header) ? span_of(&header) : 0;
}

struct object *object_for(const struct mapping *mapping) {
    /* The dynamic linker maps the whole object, then each segment over it. */
    const struct mapping *under = mapping_at(mapping->start);
    if (under && under->object && under->entry == mapping->entry &&
        mapping->end <= under->object->base + under->object->header.trampolines)
        return under->object;

    struct rewrite_header header;
    if (!read_header(mapping->entry, mapping->offset, &header))
        return NULL;
    /* The file mapped whole, as data, may be longer than the object. */
    if (mapping->end - mapping->start > header.trampolines)
        return NULL;
    struct object *object = arena_require(sizeof *object + tables_size(&header));
    *object = (struct object){.entry = mapping->entry, .base = mapping->start, .header = header};
    blob_read(&mapping->entry->rewrite, sizeof header, object->patches, tables_size(&header));
    if (header.flags & REWRITE_CLAIMS_GS)
        memory_note_gs_claim();
    return object;
}

void object_place_trampolines(struct object *object) {
    uint64_t start = object->base + object->header.trampolines;
    uint64_t end = object->base + span_of(&object->header);
    if (object->has_trampolines || !range_is_free(start, end))
        return;
    object->has_trampolines = true;
    add_mapping(&(struct mapping){.start = start,
                                  .end = end,
                                  .rights = PROT_READ | PROT_EXEC,
                                  .kind = MAPPING_TRAMPOLINES,
                                  .marks = MARK_RUNTIME,
                                  .object = object});
    SHUFFLE_HOOK(
        shuffle_add_object(object, trampolines_offset(object) + object->header.trampolines_size));
    populate_early(start, end);
}

void object_release_if_unmapped(struct object *object) {
    uint64_t start = object->base + object->header.trampolines;
    uint64_t end = object->base + span_of(&object->header);
    for (const struct mapping *mapping = next_mapping(object->base);
         mapping && mapping->start < start; mapping = next_mapping(mapping->end))
        if (mapping->object == object)
            return;
    SHUFFLE_HOOK(shuffle_remove_object(object));
    if (object->has_trampolines) {
        pages_remove(start, end);
        for (struct mapping taken; take_mapping(start, end, &taken);)
            ;
    }
    arena_free(object);
}

/* Writable code is left as it is in the file: a program that edits it must see its own bytes. */
bool mapping_takes_patches(const struct mapping *mapping) {
    return mapping->kind == MAPPING_MEASURED && mapping->object &&
           mapping->object->has_trampolines &&
           (mapping->rights & (PROT_EXEC | PROT_WRITE)) == PROT_EXEC;
}

uint32_t count_below(const uint32_t *first_key, size_t stride, uint32_t count, uint64_t limit) {
    uint32_t low = 0;
    while (low < count) {
        uint32_t middle = low + (count - low) / 2;
        if (*(const uint32_t *)((const char *)first_key + middle * stride) < limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static uint32_t patches_below(const struct object *object, uint64_t address) {
    return count_below(&object->patches->address, sizeof *object->patches,
                       object->header.patch_count, address - object->base);
}

void read_measured_pages(const struct mapping *mapping, uint64_t start, uint64_t end,
                         uint8_t *buffer) {
    const struct object *object = mapping->object;
    uint64_t offset = mapping->offset + (start - mapping->start);
    if (mapping->kind == MAPPING_TRAMPOLINES) {
        blob_read(&object->entry->rewrite, trampolines_offset(object) + offset, buffer,
                  end - start);
        if (offset == 0)
            memcpy(buffer, gate_addresses, sizeof gate_addresses);
    } else {
        blob_read(&mapping->entry->content, offset, buffer, end - start);
    }
    SHUFFLE_HOOK(shuffle_edit_pages(mapping, start, end, buffer));
    if (!mapping_takes_patches(mapping))
        return;
    for (uint32_t i = patches_below(object, start), last = patches_below(object, end); i < last;
         i++) {
        const struct rewrite_patch *patch = &object->patches[i];
        uint64_t position = object->base + patch->address - start;
        if (offset + position == patch->file_offset)
            memcpy(buffer + position, patch->bytes, patch->size);
    }
}

static uint64_t find_original(const struct mapping *mapping, uint64_t address) {
    const struct object *object = mapping->object;
    const struct rewrite_map_entry *map = map_of(object);
    if (mapping->kind == MAPPING_TRAMPOLINES) {
        uint32_t passed = count_below(&map->trampoline, sizeof *map, object->header.map_count,
                                      address - object->base + 1);
        return passed ? object->base + map[passed - 1].original : address;
    }
    uint32_t i = patches_below(object, address);
    if (i < object->header.patch_count && object->base + object->patches[i].address == address)
        return object->base + object->patches[i].stands_for;
    return address;
}

static uint64_t find_copy(const struct mapping *mapping, uint64_t address) {
    const struct object *object = mapping->object;
    const struct rewrite_map_entry *map = map_of(object);
    uint64_t original = address - object->base;
    uint32_t i = count_below(&map->original, sizeof *map, object->header.map_count, original);
    if (i < object->header.map_count && map[i].original == original)
        return object->base + map[i].trampoline;
    return address;
}

static uint64_t translate(uint64_t address, uint64_t (*find)(const struct mapping *, uint64_t)) {
    if (!(page_state(address) & PAGE_PATCHED) && page_state(address))
        return address;
    SCOPED_MEMORY_LOCK();
    const struct mapping *mapping = mapping_at(address);
    if (mapping && (mapping->kind == MAPPING_TRAMPOLINES || page_state(address) & PAGE_PATCHED) &&
        mapping->object)
        address = find(mapping, address);
    return address;
}

uint64_t original_address(uint64_t address) {
    return translate(address, find_original);
}

uint64_t trampoline_address(uint64_t address) {
    return translate(address, find_copy);
}
