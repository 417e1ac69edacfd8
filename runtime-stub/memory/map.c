/* Making and removing mappings: mmap's checks and its choice of an address, munmap, and brk. */

#include "memory/map.h"
#include "boundary/ocall.h"
#include "image/debugger.h"
#include "marshal/forward.h"
#include "memory/object.h"
#include "memory/shared_copies.h"
#include "policy/policy.h"
#include "state/shuffle_hooks.h"

#define HUGE_PAGE_SIZE 0x200000
#define DOUBTFUL_SIZE 0x40000000
#define CALM_HEAP_SHRINKS 2

#define FIXED_FLAGS (MAP_FIXED | MAP_FIXED_NOREPLACE)

/* A program that only asks whether the place is free has others to try. */
static long refuse_address(const struct mapping *wanted, int flags) {
    if (!(flags & MAP_FIXED_NOREPLACE) && wanted->end < USER_ADDRESS_END)
        report("the program insists on private memory at 0x%lx-0x%lx, where its enclave cannot "
               "have any; %s",
               wanted->start, wanted->end,
               mapping_at(wanted->start) && wanted->start >= manifest()->enclave_size
                   ? "shared memory lay there, so let the system choose another address"
               : wanted->start >= RUNTIME_END && wanted->end <= SGX2_ENCLAVE_SIZE
                   ? "build it without --sgx1, and with the default address_space under [memory]"
                   : "sanitizers do, so use a build without them");
    return -ENOMEM;
}

static long choose_address(const struct mapping *wanted, int flags) {
    uint64_t start = wanted->start, size = wanted->end - wanted->start;
    if (flags & FIXED_FLAGS) {
        if (!is_program_range(start, wanted->end))
            return start < LOWEST_PAGE ? -EPERM : refuse_address(wanted, flags);
        if (flags & MAP_FIXED_NOREPLACE && !range_is_free(start, wanted->end))
            return -EEXIST;
        return range_has_mark(start, wanted->end, MARK_RUNTIME) ? -ENOMEM : (long)start;
    }
    uint64_t room = larger(size, object_span(wanted->entry, wanted->offset)) +
                    SHUFFLE_HOOK(shuffle_room_behind(wanted));
    /* Each new place costs a part of the page map and of the host's page tables, until the next
     * exec. V8 picks one at random for every block of its heap, and takes any other just as well.
     * tcmalloc gives the other back, and asks again. */
    bool is_free = start && range_is_free(start, start + room);
    if (is_free && (pages_are_cheap_at(start) || mapping_at(start - 1) ||
                    __atomic_exchange_n(&address_space()->insists, false, __ATOMIC_RELAXED)))
        return (long)start;
    bool is_huge = size % HUGE_PAGE_SIZE == 0 && !is_sgx1();
    /* So glibc's dynamic linker marks a library, but not musl's. */
    flags |= wanted->entry && wanted->entry->flags & ENTRY_CODE ? MAP_DENYWRITE : 0;
    start = find_free_range(room, is_huge ? HUGE_PAGE_SIZE : PAGE_SIZE, flags);
    address_space()->offer_start = is_free ? start : 0;
    address_space()->offer_end = start + size;
    return start ? (long)start : -ENOMEM;
}

/* What the mapping replaces does not count twice. */
static bool fits_the_limits(const struct mapping *wanted) {
    uint64_t growth = wanted->end - wanted->start, writable_growth = growth;
    for (const struct mapping *old = next_mapping(wanted->start); old && old->start < wanted->end;
         old = next_mapping(old->end)) {
        uint64_t overlap = smaller(old->end, wanted->end) - larger(old->start, wanted->start);
        growth -= overlap;
        writable_growth -= old->rights & PROT_WRITE ? overlap : 0;
    }
    return memory_may_grow(growth, wanted->rights & PROT_WRITE ? writable_growth : 0);
}

/* The dynamic linker maps a whole library, then maps each segment but the first over it. So nothing
 * is loaded for the whole mapping. What is left of it, the first segment, is loaded with the
 * second. An aligned library is mapped whole over a reservation, at a fixed address. */
static void populate_new_mapping(const struct mapping *mapping, int flags) {
    bool is_code_file = mapping->entry && mapping->entry->flags & ENTRY_CODE;
    bool is_whole = !(flags & MAP_FIXED) || (mapping->object && !mapping->object->has_trampolines);
    if (is_code_file && is_whole && !is_sgx1())
        return;
    const struct mapping *below = mapping_at(mapping->start - 1);
    if (is_code_file && below && below->entry == mapping->entry && below->offset == 0)
        populate_early(below->start, below->end);
    /* Linux copies such pages now, so later changes to the file do not show. */
    if (has_view(mapping) && mapping->rights & PROT_WRITE && flags & (MAP_POPULATE | MAP_LOCKED))
        populate(mapping, mapping->start, mapping->end);
    populate_early(mapping->start, mapping->end);
}

long memory_place(struct mapping *mapping, int flags) {
    uint64_t size = mapping->end - mapping->start;
    lock_memory_to_unmap(mapping->start, (flags & FIXED_FLAGS) == MAP_FIXED ? size : 0);
    long address = choose_address(mapping, flags);
    if (address > 0) {
        mapping->start = (uint64_t)address;
        mapping->end = mapping->start + size;
        if (!fits_the_limits(mapping))
            address = -ENOMEM;
    }
    if (address > 0) {
        mapping->object = mapping->entry ? object_for(mapping) : NULL;
        if (flags & MAP_FIXED && holds_zeros(mapping))
            spares_keep_unmapped(mapping->start, mapping->end, CLOSED_SPARE);
        if (flags & MAP_FIXED)
            unmap_range(mapping->start, mapping->end, mapping->object);
        if (can_use_spares(mapping))
            spares_reuse(mapping->start, mapping->end);
        add_mapping(mapping);
        if (mapping->object)
            object_place_trampolines(mapping->object);
        populate_new_mapping(mapping, flags);
    } else {
        source_release(mapping->source);
    }
    unlock_memory();
    if (enclave.has_debugger && address > 0 && mapping->entry)
        debugger_note_mapping(mapping->entry, mapping->start, mapping->end, mapping->offset,
                              mapping->rights);
    return address;
}

long memory_map(uint64_t address, uint64_t size, int rights, int flags,
                const struct catalog_entry *entry, uint64_t offset) {
    struct mapping mapping = {.start = address,
                              .end = address + size,
                              .offset = entry ? offset : 0,
                              .rights = rights,
                              .kind = entry ? MAPPING_MEASURED : MAPPING_ANONYMOUS,
                              .entry = entry};
    return memory_place(&mapping, flags);
}

void memory_add_copied_pages(uint64_t start, uint64_t end, const uint8_t *content) {
    SCOPED_MEMORY_LOCK();
    const struct mapping *mapping = mapping_at(start);
    if (mapping && mapping->kind == MAPPING_COPIED && end <= mapping->end &&
        !pages_present_size(start, end))
        pages_add(start, end, (uint8_t)(effective_rights(mapping->rights) | PAGE_DIRTY), content);
}

long memory_read_request(const uint64_t arguments[6], struct mapping *mapping) {
    uint64_t address = arguments[0], size = align_up(arguments[1], PAGE_SIZE);
    int rights = (int)arguments[2] & PAGE_RIGHTS, flags = (int)arguments[3],
        type = flags & MAP_TYPE;
    if (!(flags & MAP_ANONYMOUS) && (int)arguments[4] < 0)
        return -EBADF;
    if (!arguments[1] || arguments[5] % PAGE_SIZE || (flags & FIXED_FLAGS && address % PAGE_SIZE) ||
        (type != MAP_PRIVATE && type != MAP_SHARED && type != MAP_SHARED_VALIDATE))
        return -EINVAL;
    if (flags & MAP_GROWSDOWN && (type != MAP_PRIVATE || !(flags & MAP_ANONYMOUS)))
        return -EINVAL;
    if ((flags & FIXED_FLAGS) == MAP_FIXED && memory_is_sealed(address, size))
        return -EPERM;
    if (!size || size > INT64_MAX || (flags & MAP_HUGETLB && type == MAP_PRIVATE))
        return -ENOMEM;
    address = address > INT64_MAX && !(flags & FIXED_FLAGS) ? 0 : align_down(address, PAGE_SIZE);
    bool is_generated = flags & MAP_ANONYMOUS || rights & PROT_WRITE;
    if (rights & PROT_EXEC && is_generated && !policy_allows_generated_code())
        return -EACCES;
    /* An absurd allocation should fail now, as it does natively, and not when it is touched.
     * Whether one is absurd is the host's overcommit policy. */
    bool is_promised = type == MAP_PRIVATE && rights & PROT_WRITE && !(flags & MAP_NORESERVE);
    if (is_promised && size >= DOUBTFUL_SIZE && !ocall(OCALL_WOULD_GRANT, size, 0, 0))
        return -ENOMEM;

    *mapping = (struct mapping){address, address + size, .rights = rights,
                                .is_shared = type != MAP_PRIVATE};
    mapping->marks = address_space()->new_marks | (flags & MAP_LOCKED ? MARK_LOCKED : 0) |
                     (flags & MAP_GROWSDOWN ? MARK_GROWS_DOWN : 0);
    return 0;
}

/* Code runs only inside, and the low addresses are all inside. Such shared memory is shared with
 * no one, or else the fork that would share it is refused. */
static bool must_lie_inside(const struct mapping *mapping, int flags) {
    if (flags & FIXED_FLAGS)
        return mapping->start < manifest()->enclave_size;
    return mapping->rights & PROT_EXEC || manifest()->flags & MANIFEST_SOLITARY;
}

long memory_map_anonymous(struct mapping *mapping, const uint64_t arguments[6]) {
    int flags = (int)arguments[3];
    /* PROT_NONE over shared memory is how programs give that up and keep its addresses. */
    bool covers_shared = flags & MAP_FIXED && !mapping->rights &&
                         mapping->start >= manifest()->enclave_size &&
                         memory_is_mapped(mapping->start, mapping->end);
    if (covers_shared ||
        (mapping->is_shared && !must_lie_inside(mapping, flags) && !memory_stays_inside()))
        return memory_map_on_host(mapping, arguments);
    mapping->marks |= mapping->is_shared ? FORK_REFUSE : 0;
    return flags & MAP_HUGETLB ? -ENOMEM : memory_place(mapping, flags);
}

void memory_follow_truncation(uint64_t file_id, uint64_t size) {
    SCOPED_MEMORY_LOCK();
    for (const struct mapping *view = next_mapping(0); view; view = next_mapping(view->end)) {
        uint64_t kept = align_up(size - smaller(size, view->offset), PAGE_SIZE);
        if (has_view(view) && view->source->file_id == file_id)
            pages_remove(view->start + kept, view->end);
    }
}

void memory_count_copies(int change) {
    __atomic_add_fetch(&address_space()->copies_under_way, change, __ATOMIC_SEQ_CST);
}

long memory_unmap(uint64_t address, uint64_t size) {
    uint64_t end = address + align_up(size, PAGE_SIZE);
    if (address % PAGE_SIZE || end <= address || end > USER_ADDRESS_END)
        return -EINVAL;
    if (memory_is_sealed(address, end - address))
        return -EPERM;
    lock_memory_to_unmap(address, end - address);
    if (address == address_space()->offer_start && end == address_space()->offer_end)
        address_space()->insists = !pages_present_size(address, end);
    spares_keep_unmapped(address, end, CLOSED_SPARE);
    unmap_range(address, end, NULL);
    unlock_memory();
    return 0;
}

SYSCALL_HANDLER(munmap) {
    return memory_unmap(arguments[0], arguments[1]);
}

SYSCALL_HANDLER(brk) {
    struct address_space *space = address_space();
    uint64_t wanted = arguments[0];
    SCOPED_MEMORY_LOCK();
    uint64_t old_end = align_up(space->heap_end, PAGE_SIZE), end = align_up(wanted, PAGE_SIZE);
    bool is_valid = wanted >= space->heap_start && end >= wanted;
    if (is_valid && end <= old_end && !range_has_mark(end, old_end, MARK_SEALED)) {
        /* Nothing promises a fault above the break, so a restless heap is spared that exit. */
        space->habits.heap_shrinks += end < old_end;
        bool is_restless = space->habits.heap_shrinks > CALM_HEAP_SHRINKS;
        spares_keep_unmapped(end, old_end, is_restless ? OPEN_SPARE : CLOSED_SPARE);
        unmap_range(end, old_end, NULL);
        space->heap_end = wanted;
    } else if (is_valid && range_is_free(old_end, end) &&
               memory_may_grow(end - old_end, end - old_end)) {
        spares_reuse(old_end, end);
        add_mapping(&(struct mapping){old_end, end, .rights = PROT_READ | PROT_WRITE,
                                      .kind = MAPPING_HEAP, .marks = space->new_marks});
        populate_early(old_end, end);
        space->heap_end = wanted;
    }
    return (long)space->heap_end;
}
