/* The objects that are shuffled: their plans, and the pages that they leave behind. */
#include "boundary/arena.h"
#include "boundary/report.h"
#include "cpu/cpu.h"
#include "files/place.h"
#include "image/blob.h"
#include "image/catalog.h"
#include "shuffle/shuffle.h"

/* Beyond the copies, an area has this much for a random start and for passing over forwarders. */
#define LEAST_SLACK 0x10000
#define SLACK_SHARE 16

struct shuffled *shuffled_at(uint64_t address) {
    FOR_EACH_SHUFFLED (code)
        if (address - code->base < __atomic_load_n(&code->span, __ATOMIC_RELAXED))
            return code;
    return NULL;
}

static void read_plan(struct shuffled *code, uint64_t offset) {
    const struct blob *blob = &code->object->entry->rewrite;
    struct shuffle_plan *plan = &code->plan;
    blob_read(blob, offset, plan, sizeof *plan);
    size_t size =
        plan->unit_count * sizeof *code->units + plan->fixup_count * sizeof *code->fixups +
        plan->entry_count * sizeof *code->entries + plan->shortcut_count * sizeof *code->shortcuts +
        plan->return_count * sizeof *code->returns;
    code->units = arena_require(size + (place_count(code) + plan->unit_count) * sizeof(uint32_t));
    code->fixups = (void *)(code->units + plan->unit_count);
    code->entries = (void *)(code->fixups + plan->fixup_count);
    code->shortcuts = (void *)(code->entries + plan->entry_count);
    code->returns = (void *)(code->shortcuts + plan->shortcut_count);
    code->places = code->returns + plan->return_count;
    code->order = code->places + place_count(code);
    blob_read(blob, offset + sizeof *plan, code->units, size);
    code->text_offset = offset + sizeof *plan + size;
}

/* Each lies at random in the first quarter of its half of the room, and can grow into the rest. */
static void place_areas(struct shuffled *code) {
    uint64_t size = 0;
    for (uint32_t unit = 0; unit < code->plan.unit_count; unit++)
        size += code->units[unit].size + SHUFFLE_ALIGNMENT;
    size = align_up(size + size / SLACK_SHARE + LEAST_SLACK, PAGE_SIZE);
    uint32_t start = code->room + align_up(code->plan.entry_count * sizeof(uint64_t), PAGE_SIZE);
    uint32_t half = align_down((code->span - start) / 2, PAGE_SIZE);
    for (struct area *area = code->areas; area < code->areas + 2; area++, start += half)
        *area = (struct area){start + align_down(random_word() % (half / 4), PAGE_SIZE), size,
                              start + half};
}

/* For a library that is aligned to more than a page, glibc's linker first reserves addresses and
 * then maps the file within them. It does not say which library is to come. */
uint64_t shuffle_room_behind(const struct mapping *wanted) {
    static uint64_t largest_span;
    if (wanted->entry || wanted->rights || !caller_is_linker())
        return 0;
    if (!largest_span)
        for (const struct catalog_entry *entry = NULL; (entry = catalog_next(entry));)
            largest_span = larger(largest_span, object_span(entry, 0));
    return largest_span;
}

void shuffle_add_object(const struct object *object, uint64_t plan_offset) {
    const struct rewrite_header *header = &object->header;
    if (header->flags & REWRITE_SWITCHES_STACKS)
        address_space()->habits.switches_stacks = true;
    if (!header->room)
        return;
    struct shuffled *code = arena_require(sizeof *code);
    uint32_t room = header->trampolines + header->trampolines_size;
    *code = (struct shuffled){address_space()->shuffled, object, object->base, room + header->room,
                              .room = room};
    read_plan(code, plan_offset);
    place_areas(code);
    __atomic_store_n(&address_space()->shuffled, code, __ATOMIC_RELEASE);
}

static struct shuffled *shuffled_for(const struct object *object) {
    struct shuffled *code = object ? shuffled_at(object->base) : NULL;
    return code && code->object == object ? code : NULL;
}

/* Other threads may be walking the list, so the record itself stays until they are stopped. */
void shuffle_remove_object(const struct object *object) {
    struct shuffled *code = shuffled_for(object);
    if (!code)
        return;
    __atomic_store_n(&code->span, 0, __ATOMIC_RELAXED);
    arena_free(code->units);
    arena_free(code->forwarders);
    for (struct stand_in *next; code->stand_ins; code->stand_ins = next) {
        next = code->stand_ins->next;
        arena_free(code->stand_ins);
    }
}

void free_unmapped_objects(void) {
    for (struct shuffled **link = &address_space()->shuffled, *code; (code = *link);) {
        if (code->span) {
            link = &code->next;
        } else {
            *link = code->next;
            arena_free(code);
        }
    }
}

void shuffle_edit_pages(const struct mapping *mapping, uint64_t start, uint64_t end,
                        uint8_t *bytes) {
    const struct shuffled *code = shuffled_for(mapping->object);
    if (!code && mapping->object && mapping->object->header.room && mapping->rights & PROT_EXEC)
        abort_enclave("a library of [shuffle] was mapped where there is no room for its copies; "
                      "take it out of [shuffle]");
    for (uint64_t page = start; code && page < end; page += PAGE_SIZE, bytes += PAGE_SIZE) {
        uint64_t into_text = page - code->base - code->plan.text_start;
        uint64_t offset = mapping->offset + (page - mapping->start);
        if (page - code->base >= code->room)
            memset(bytes, SHUFFLE_TRAP, PAGE_SIZE);
        else if (mapping_takes_patches(mapping) && into_text < code->plan.text_size &&
                 offset == code->plan.text_file_offset + into_text)
            blob_read(&mapping->entry->rewrite, code->text_offset + into_text, bytes, PAGE_SIZE);
    }
}

/* The program may be about to change where a stub leads, as tools that hook the PLT do. */
void shuffle_note_change(uint64_t start, uint64_t end) {
    FOR_EACH_SHUFFLED (code)
        if (code->takes_shortcuts && start < code->base + code->plan.pointers_end &&
            end > code->base + code->plan.pointers_start)
            code->has_stale_shortcuts = true;
}

/* The copies would go on running, and the program's change would quietly have no effect. */
bool shuffle_forbids_writing(const struct mapping *mapping, uint64_t start, uint64_t end) {
    const struct shuffled *code = shuffled_for(mapping->object);
    uint64_t text = code ? code->base + code->plan.text_start : 0;
    if (!code || end <= text || start >= text + code->plan.text_size)
        return false;
    report("refused to make shuffled code writable; take its object out of [shuffle]");
    return true;
}
