/* Moving all of an object's units to random places in its other area. */
#include "boundary/arena.h"
#include "boundary/report.h"
#include "cpu/cpu.h"
#include "crypto/crypto.h"
#include "image/blob.h"
#include "memory/pages.h"
#include "shuffle/shuffle.h"

#define START_CHOICES 0x8000
#define DRAWS_BEFORE_A_FORWARDER 4
#define GROWTH_SHARE 8

/* RDRAND can take a microsecond a word, so it gives only a key. */
static void fill_with_key_stream(void *buffer, size_t size) {
    uint8_t key[AES_KEY_SIZE], tag[AES_TAG_SIZE];
    random_fill(key, sizeof key);
    aead_encrypt(&(struct cipher_context){key, (uint8_t[NONCE_SIZE]){}, key, 0}, buffer, buffer,
                 size, tag);
}

/* Lines the units up in a random order. A trap follows each, and forwarders stay between them.
 * Returns where they end. */
static uint64_t draw_places(struct shuffled *code, const struct area *area, uint32_t *places) {
    uint32_t count = code->plan.unit_count, *order = code->order;
    SCOPED_BLOCK uint32_t *draws = arena_require(count * sizeof *draws);
    fill_with_key_stream(draws, count * sizeof *draws);
    uint64_t next = area->start + random_word() % START_CHOICES;
    uint32_t passed = forwarders_below(code, next);
    for (uint32_t done = 0, failures = 0; done < count;) {
        uint64_t draw = failures ? (uint32_t)random_word() : draws[done];
        uint32_t *drawn = &order[done + (draw * (count - done) >> 32)], unit = *drawn;
        uint64_t place = next + (code->units[unit].start - next) % SHUFFLE_ALIGNMENT;
        uint64_t end = place + code->units[unit].size + 1;
        if (passed == code->forwarder_count || code->forwarders[passed].address >= end) {
            *drawn = order[done];
            order[done++] = unit;
            places[unit] = place;
            next = end;
            failures = 0;
        } else if (++failures % DRAWS_BEFORE_A_FORWARDER == 0) {
            next = code->forwarders[passed++].address + 1;
        }
    }
    return next;
}

static uint32_t place_in(const struct shuffled *code, const uint32_t *places, uint32_t unit,
                         uint32_t original) {
    return places[unit] + (original - code->units[unit].start);
}

/* Whether the pointers of its shortcuts are relocated and read-only. */
static bool has_fixed_pointers(const struct shuffled *code) {
    const uint8_t mask = PAGE_DIRTY | PAGE_RIGHTS;
    uint64_t start = code->base + code->plan.pointers_start;
    uint64_t end = code->base + code->plan.pointers_end;
    return (page_state(start) & mask) == (PAGE_DIRTY | PROT_READ) &&
           page_run_end(start, end, mask) == end;
}

static void aim_shortcuts(struct shuffled *code, uint32_t *places) {
    code->takes_shortcuts = code->plan.shortcut_count && has_fixed_pointers(code);
    code->has_stale_shortcuts = false;
    for (uint32_t index = 0; index < code->plan.shortcut_count; index++) {
        const struct shuffle_shortcut *shortcut = &code->shortcuts[index];
        const struct shuffle_entry *entry = &code->entries[shortcut->entry];
        const uint64_t *pointer = (const uint64_t *)(code->base + shortcut->pointer);
        places[code->plan.unit_count + index] =
            code->takes_shortcuts && *pointer == code->base + entry->address
                ? place_in(code, places, entry->unit, entry->target)
                : place_in(code, places, shortcut->stub_unit, shortcut->stub);
    }
}

/* Adds the pages that are missing, which after the first turn of each area is none. */
static void make_writable(uint64_t start, uint64_t end) {
    pages_set_rights(start, end, READ_WRITE);
    for (uint64_t stop; start < end; start = stop) {
        stop = page_run_end(start, end, PAGE_PRESENT);
        if (!page_state(start))
            pages_add(start, stop, READ_WRITE, NULL);
    }
}

static void copy_units(const struct shuffled *code, const uint32_t *places, bool is_first) {
    typedef uint32_t unaligned_distance __attribute__((aligned(1)));
    const struct shuffle_fixup *fixup = code->fixups;
    for (uint32_t index = 0; index < code->plan.unit_count; index++) {
        const struct shuffle_unit *unit = &code->units[index];
        uint8_t *copy = (uint8_t *)code->base + places[index];
        if (is_first)
            blob_read(&code->object->entry->content,
                      code->plan.text_file_offset + (unit->start - code->plan.text_start), copy,
                      unit->size);
        else
            memcpy(copy, (const void *)(code->base + code->places[index]), unit->size);
        uint32_t step = places[index] - code->places[index];
        for (const struct shuffle_fixup *end = fixup + unit->fixup_count; fixup < end; fixup++) {
            uint32_t targets_step = fixup->unit == SHUFFLE_NO_UNIT
                                        ? 0
                                        : places[fixup->unit] - code->places[fixup->unit];
            *(unaligned_distance *)(copy + (fixup->address - unit->start)) += targets_step - step;
        }
    }
}

static void fill_slots(const struct shuffled *code) {
    uint64_t *slots = (uint64_t *)(code->base + code->room);
    uint64_t end = align_up((uint64_t)(slots + code->plan.entry_count), PAGE_SIZE);
    make_writable((uint64_t)slots, end);
    for (uint32_t index = 0; index < code->plan.entry_count; index++) {
        const struct shuffle_entry *entry = &code->entries[index];
        uint32_t place = place_in(code, code->places, entry->unit, entry->target);
        __atomic_store_n(&slots[index], code->base + place, __ATOMIC_RELEASE);
    }
    pages_set_rights((uint64_t)slots, end, PROT_READ);
}

/* So the first copies are made as if the file's code were the copy before them. */
static void start_from_originals(struct shuffled *code) {
    for (uint32_t unit = 0; unit < code->plan.unit_count; unit++) {
        code->places[unit] = code->units[unit].start;
        code->order[unit] = unit;
    }
    for (uint32_t index = 0; index < code->plan.shortcut_count; index++)
        code->places[code->plan.unit_count + index] = code->shortcuts[index].stub;
}

void lay_out(struct shuffled *code) {
    bool is_first = !is_laid_out(code);
    if (is_first)
        start_from_originals(code);
    struct area *old = &code->areas[code->live], *new = &code->areas[!code->live];
    SCOPED_BLOCK uint32_t *places = arena_require(place_count(code) * sizeof *places);
    uint64_t used = draw_places(code, new, places) - new->start;
    uint64_t size = used > new->size ? align_up(used + used / GROWTH_SHARE, PAGE_SIZE) : new->size;
    if (size > new->limit - new->start)
        abort_enclave("too many calls of shuffled code are waiting to return, which leaves no room "
                      "for new copies; raise interval_ms and calls under [shuffle]");
    new->size = size;
    aim_shortcuts(code, places);

    /* No page is ever writable and executable at once. */
    uint64_t start = code->base + new->start, old_start = code->base + old->start;
    make_writable(start, start + size);
    memset((void *)start, SHUFFLE_TRAP, size);
    copy_units(code, places, is_first);
    pages_set_rights(start, start + size, PROT_READ | PROT_EXEC);
    pages_set_rights(old_start, old_start + old->size, PROT_READ);
    memcpy(code->places, places, place_count(code) * sizeof *places);
    code->live = !code->live;
    fill_slots(code);
}
