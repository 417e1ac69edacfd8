/* The map of the program's memory, and where new things go in it. */

#include <asm/unistd.h>

#include "boundary/arena.h"
#include "boundary/gate.h"
#include "boundary/report.h"
#include "cpu/cpu.h"
#include "memory/shared_copies.h"
#include "state/shuffle_hooks.h"

#define LOW_MAPPINGS_START (1ULL << 30)
#define LOW_MAPPINGS_END (1ULL << 31)
#define FIRST_STACK_SIZE 0x21000
#define FIRST_STACK_USE 0x3000
#define GROWTH_REACH 0x40000000 /* more than any one frame on a stack */
#define LARGE_SIZE 0x20000      /* from which glibc's malloc maps a block by itself */
#define BERTH_LIMIT 1024        /* of each kind */
#define VAST_KIND (-1)
#define SGX1_GAP_PAGES 64
#define LACK_OF(setting) "the program has run out of memory; raise " setting " in the manifest"

enum region { EXECUTABLE_REGION, HEAP_REGION, VAST_REGION, MAPPING_REGION, STACK_REGION };

/* In 64ths of the program's range. As on Linux they all lie near the top, and the vast mappings go
 * down from there. So the rest is one free piece, for those and for the program's own hints. */
static const struct {
    uint8_t start, size;
} regions[] = {[VAST_REGION] = {49, 1},
               [MAPPING_REGION] = {50, 4},
               [EXECUTABLE_REGION] = {54, 3},
               [HEAP_REGION] = {57, 3},
               [STACK_REGION] = {62, 2}};

static uint64_t program_range_end(void) {
    return is_sgx1() ? LOWEST_PAGE + manifest()->sgx1_heap_size : manifest()->enclave_size;
}

static uint64_t random_address(enum region region) {
    uint64_t unit = program_range_end() / 64;
    uint64_t address = regions[region].start * unit + random_word() % (regions[region].size * unit);
    /* A fixed heap is too small to scatter things over. */
    if (is_sgx1())
        address = (region == HEAP_REGION ? 32 : 64) * unit - random_word() % (2 * unit);
    return align_down(address, PAGE_SIZE);
}

struct address_space *address_space_create(void) {
    struct address_space *space = arena_require(sizeof *space);
    space->mapping_ceiling = random_address(MAPPING_REGION);
    return space;
}

void address_space_reset(void) {
    lock_memory_to_unmap(0, UINT64_MAX);
    /* Most programs end before these spares have aged, and the enclave's end frees them cheaply.
     * They lie at random, so the new program cannot count on a fault there. */
    spares_keep(program_range_end() / 64 * regions[VAST_REGION].start, UINT64_MAX, OPEN_SPARE);
    pages_remove(0, UINT64_MAX);
    unmap_range(0, UINT64_MAX, NULL);
    pages_reset();
    address_space()->habits = (struct habits){};
    address_space()->mapping_ceiling = random_address(MAPPING_REGION);
    for (struct berth *berth; (berth = address_space()->berths); arena_free(berth))
        address_space()->berths = berth->next;
    address_space()->new_marks = 0;
    address_space()->obstacle = address_space()->reported_obstacle = NULL;
    unlock_memory();
}

struct mapping *next_mapping(uint64_t address) {
    return tree_next(address_space()->mappings, address);
}

struct mapping *mapping_at(uint64_t address) {
    struct mapping *mapping = next_mapping(address);
    return mapping && mapping->start <= address ? mapping : NULL;
}

bool range_is_mapped(uint64_t start, uint64_t end) {
    for (const struct mapping *mapping; start < end; start = mapping->end)
        if (!(mapping = mapping_at(start)))
            return false;
    return true;
}

bool memory_is_mapped(uint64_t start, uint64_t end) {
    SCOPED_MEMORY_LOCK();
    return range_is_mapped(start, end);
}

bool is_program_range(uint64_t start, uint64_t end) {
    return start >= LOWEST_PAGE && start < end && end <= program_range_end() &&
           (end <= RUNTIME_BASE || start >= RUNTIME_END);
}

bool range_is_free(uint64_t start, uint64_t end) {
    const struct mapping *mapping = next_mapping(start);
    return is_program_range(start, end) && (!mapping || mapping->start >= end);
}

void memory_explain_failure(void) {
    struct address_space *space = address_space();
    if (space->obstacle != space->reported_obstacle)
        report("%s", space->reported_obstacle = space->obstacle);
}

/* The first berth of the mapping's kind that is vacant, or else a new one. So a program that maps
 * and unmaps for ever comes back to its spares, and does not grow the page map. Returns the start,
 * or 0 for a mapping that gets no berth. */
static uint64_t take_berth(uint64_t size, int flags) {
    uint64_t vast = program_range_end() / 4096, taken = 0;
    int kind = size > vast ? VAST_KIND : flags & (MAP_DENYWRITE | MAP_STACK);
    if (is_sgx1() || flags & MAP_32BIT || (!kind && size < LARGE_SIZE))
        return 0;
    struct berth **link = &address_space()->berths;
    for (struct berth *berth; (berth = *link); link = &berth->next, taken += berth->kind == kind)
        if (berth->kind == kind &&
            range_is_free(berth->end - larger(size, berth->size), berth->end))
            return berth->end - (berth->size = size);
    uint64_t high = random_address(kind == VAST_KIND ? VAST_REGION : MAPPING_REGION);
    /* If that place is taken, the gap keeps the mapping from touching what lies there. */
    uint64_t gap = align_down(random_word() % smaller(size, 4 * vast), PAGE_SIZE);
    uint64_t start = tree_find_gap(address_space()->mappings, RUNTIME_END, high, size + gap);
    if (!start || taken == BERTH_LIMIT)
        return 0;
    *link = arena_require(sizeof **link);
    **link = (struct berth){.end = start + size, .size = size, .kind = kind};
    return start;
}

uint64_t find_free_range(uint64_t size, uint64_t alignment, int flags) {
    uint64_t low = is_sgx1() ? LOWEST_PAGE : RUNTIME_END, high = address_space()->mapping_ceiling;
    if (flags & MAP_32BIT) {
        low = is_sgx1() ? low : LOW_MAPPINGS_START;
        high = smaller(high, LOW_MAPPINGS_END);
    }
    size += alignment - PAGE_SIZE;
    /* A fixed heap can spare only small gaps, which small mappings then fill. */
    size += is_sgx1() && flags & MAP_DENYWRITE ? random_word() % SGX1_GAP_PAGES * PAGE_SIZE : 0;
    uint64_t found =
        take_berth(size, flags) ?: tree_find_gap(address_space()->mappings, low, high, size);
    if (!found && program_range_end() < SGX2_ENCLAVE_SIZE)
        address_space()->obstacle =
            is_sgx1() ? LACK_OF("heap under [sgx1]") : LACK_OF("address_space under [memory]");
    /* Allocators first try to reserve a vast range, and most cope if that fails. */
    if (!found && is_sgx1() && !(flags & MAP_NORESERVE))
        memory_explain_failure();
    return align_up(found, alignment);
}

bool memory_may_grow(uint64_t size, uint64_t writable_size) {
    const struct mapping *root = address_space()->mappings;
    struct mapping_summary now = root ? root->subtree : (struct mapping_summary){};
    if (size && now.size + size > soft_limit(RLIMIT_AS, UINT64_MAX))
        return false;
    if (!writable_size)
        return true;
    if (manifest()->memory_limit && now.writable_size + writable_size > manifest()->memory_limit) {
        address_space()->obstacle = LACK_OF("limit under [memory]");
        memory_explain_failure();
        return false;
    }
    return now.writable_size + writable_size <= soft_limit(RLIMIT_DATA, UINT64_MAX);
}

uint64_t memory_random_place(uint64_t size, uint64_t alignment) {
    uint64_t address = align_down(random_address(EXECUTABLE_REGION), alignment);
    SCOPED_MEMORY_LOCK();
    if (!range_is_free(address, address + size))
        address = find_free_range(size, alignment, 0);
    return address;
}

long memory_map_stack(uint64_t used_size, uint64_t limit, int rights) {
    struct address_space *space = address_space();
    /* Under SGX1 a fault may not say where it was, so the stack cannot grow. */
    uint64_t size = align_up(used_size + (is_sgx1() ? limit : FIRST_STACK_SIZE), PAGE_SIZE);
    SCOPED_MEMORY_LOCK();
    uint64_t start = is_sgx1() ? find_free_range(size + PAGE_SIZE, PAGE_SIZE, 0)
                               : random_address(STACK_REGION) - size - PAGE_SIZE;
    if (!start)
        return -ENOMEM;
    if (is_sgx1())
        add_mapping(&(struct mapping){.start = start, .end = start + PAGE_SIZE});
    start += PAGE_SIZE;
    space->stack_top = start + size;
    space->stack_limit = limit;
    space->heap_start = space->heap_end = random_address(HEAP_REGION);
    add_mapping(&(struct mapping){start, start + size, .rights = rights, .kind = MAPPING_STACK,
                                  .marks = MARK_GROWS_DOWN});
    populate_early(is_sgx1() ? start : start + size - FIRST_STACK_USE, start + size);
    return (long)(start + size);
}

static bool continues(const struct mapping *low, const struct mapping *high) {
    return low && high && low->end == high->start && low->kind == high->kind &&
           low->rights == high->rights && low->marks == high->marks &&
           low->is_shared == high->is_shared && low->forbidden_rights == high->forbidden_rights &&
           low->entry == high->entry && low->tracked == high->tracked &&
           low->object == high->object && low->kind != MAPPING_HOST &&
           (low->source == high->source || low->tracked) &&
           (holds_zeros(low) || (low->offset + (low->end - low->start) == high->offset &&
                                 low->was_writable == high->was_writable));
}

static void absorb(struct mapping *mapping, struct mapping *neighbour) {
    tree_remove(&address_space()->mappings, neighbour);
    if (neighbour->start < mapping->start)
        mapping->offset = neighbour->offset;
    mapping->start = smaller(mapping->start, neighbour->start);
    mapping->end = larger(mapping->end, neighbour->end);
    source_release(neighbour->source);
    arena_free(neighbour);
}

static struct mapping *copy_mapping(const struct mapping *mapping) {
    return memcpy(arena_require(sizeof *mapping), mapping, sizeof *mapping);
}

void add_mapping(const struct mapping *mapping) {
    struct mapping *added = copy_mapping(mapping);
    /* A store to an open spare would not fault, so the mapping would not grow to hold it. */
    uint64_t reach = added->marks & MARK_GROWS_DOWN ? smaller(added->start, GROWTH_REACH) : 0;
    spares_remove_open(added->start - reach, added->end);
    address_space()->shared_changes += added->kind == MAPPING_HOST;
    if (added->tracked) {
        added->tracked->address = smaller(added->tracked->address, added->start);
        added->tracked->end = larger(added->tracked->end, added->end);
    }
    added->was_writable |= (added->rights & PROT_WRITE) != 0;
    struct mapping *below = mapping_at(added->start - 1), *above = mapping_at(added->end);
    if (continues(below, added))
        absorb(added, below);
    if (continues(added, above))
        absorb(added, above);
    tree_insert(&address_space()->mappings, added);
}

static void narrow(struct mapping *mapping, uint64_t start, uint64_t end) {
    mapping->offset += start - mapping->start;
    mapping->start = start;
    mapping->end = end;
}

static void keep_part(const struct mapping *mapping, uint64_t start, uint64_t end) {
    if (start >= end)
        return;
    struct mapping *part = copy_mapping(mapping);
    narrow(part, start, end);
    source_hold(part->source);
    tree_insert(&address_space()->mappings, part);
}

bool take_mapping(uint64_t start, uint64_t end, struct mapping *taken) {
    struct mapping *mapping = next_mapping(start);
    if (!mapping || mapping->start >= end || start >= end)
        return false;
    tree_remove(&address_space()->mappings, mapping);
    *taken = *mapping;
    arena_free(mapping);
    keep_part(taken, taken->start, start);
    keep_part(taken, end, taken->end);
    narrow(taken, larger(start, taken->start), smaller(end, taken->end));
    SHUFFLE_HOOK(shuffle_note_change(taken->start, taken->end));
    return true;
}

void change_marks(uint64_t start, uint64_t end, uint64_t set, uint64_t clear) {
    for (struct mapping part; take_mapping(start, end, &part); start = part.end) {
        part.marks = (part.marks & ~clear) | set;
        add_mapping(&part);
    }
}

bool range_has_mark(uint64_t start, uint64_t end, enum mark mark) {
    const struct mapping *mapping = next_mapping(start);
    while (mapping && mapping->start < end && !(mapping->marks & mark))
        mapping = next_mapping(mapping->end);
    return mapping && mapping->start < end && start < end;
}

bool memory_is_sealed(uint64_t start, uint64_t size) {
    SCOPED_MEMORY_LOCK();
    return range_has_mark(start, start + size, MARK_SEALED);
}

void unmap_range(uint64_t start, uint64_t end, const struct object *kept) {
    /* In one step, not mapping by mapping, since removing each run of pages costs two exits. */
    pages_remove(start, end);
    spares_close_readable(start, end);
    struct mapping taken;
    while (take_mapping(start, end, &taken)) {
        start = taken.end;
        if (taken.kind == MAPPING_TRAMPOLINES) {
            add_mapping(&taken);
            populate_early(taken.start, taken.end);
        } else if (taken.kind == MAPPING_HOST) {
            call_on_shared(__NR_munmap, taken.start, taken.end, 0);
        } else if (taken.object && taken.object != kept) {
            object_release_if_unmapped(taken.object);
        }
        source_release(taken.source);
    }
}

bool memory_next_mapping(uint64_t from, struct mapping *copy) {
    SCOPED_MEMORY_LOCK();
    const struct mapping *mapping = next_mapping(from);
    if (mapping)
        *copy = *mapping;
    return mapping;
}

size_t memory_mapping_name(uint64_t address, char *buffer, size_t capacity) {
    SCOPED_MEMORY_LOCK();
    const struct mapping *mapping = mapping_at(address);
    return format(buffer, capacity, "%s", mapping && mapping->source ? mapping->source->path : "");
}

void memory_note_gs_claim(void) {
    address_space()->gs_is_claimed = true;
    gate_give_up_gs();
}
