/* mremap. An enclave's pages cannot move, so moving one copies it. */
#include "boundary/report.h"
#include "marshal/forward.h"
#include "memory/shared_copies.h"

static void move_pages(uint64_t start, uint64_t end, uint64_t destination) {
    for (uint64_t at = start, stop; at < end; at = stop) {
        stop = page_run_end(at, end, UINT8_MAX);
        uint8_t state = page_state(at);
        /* Clean pages are not copied but loaded anew, without their patches, which fit only the old
         * address. */
        if (!(state & PAGE_DIRTY))
            continue;
        if (!(state & PROT_READ))
            pages_set_rights(at, stop, PROT_READ);
        pages_add(destination + (at - start), destination + (stop - start), state, (void *)at);
    }
}

static long choose_destination(const uint64_t arguments[6], uint64_t old_size, uint64_t size) {
    uint64_t start = arguments[0], destination = arguments[4];
    if (!(arguments[3] & MREMAP_FIXED)) {
        /* Room to grow again in place saves the next copy. */
        destination = find_free_range(is_sgx1() ? size : 2 * size, PAGE_SIZE, 0);
        return destination ? (long)destination : -ENOMEM;
    }
    if (destination % PAGE_SIZE || !is_program_range(destination, destination + size) ||
        (destination < start + old_size && start < destination + size))
        return -EINVAL;
    unmap_range(destination, destination + size, NULL);
    return range_is_free(destination, destination + size) ? (long)destination : -ENOMEM;
}

/* Adds a mapping at `start` that is like `model` from its address `from` on. */
static void add_like(struct mapping model, uint64_t from, uint64_t start, uint64_t size) {
    model.offset += from - model.start;
    model.start = start;
    model.end = start + size;
    model.object = NULL;
    source_hold(model.source);
    add_mapping(&model);
}

/* Without a view, the rest of a copied file is out of reach: its descriptor may be closed by now.
 */
static bool can_show(const struct mapping *mapping, uint64_t end_offset) {
    if (has_view(mapping))
        return source_extend_view(mapping->source, end_offset) == 0;
    return mapping->kind != MAPPING_COPIED || mapping->tracked;
}

static long remap(const uint64_t arguments[6], uint64_t old_size, uint64_t size) {
    uint64_t start = arguments[0], flags = arguments[3];
    bool must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);
    const struct mapping *mapping = mapping_at(start);
    if (!mapping || mapping->kind == MAPPING_TRAMPOLINES)
        return -EFAULT;
    if (size <= old_size && !must_move) {
        unmap_range(start + size, start + old_size, NULL);
        return (long)start;
    }
    /* Only the host knows whether neighbouring parts of shared memory are one mapping. */
    if (mapping->kind == MAPPING_HOST && range_is_mapped(start, start + old_size))
        return remap_shared(mapping, arguments);
    if (mapping->kind == MAPPING_HOST || start + smaller(old_size, size) > mapping->end)
        return -EFAULT;
    if (!old_size || (mapping->tracked ? flags & MREMAP_DONTUNMAP
                                       : mapping->kind == MAPPING_COPIED && mapping->is_shared))
        return -EINVAL;
    uint64_t growth = size - smaller(size, old_size);
    if (!memory_may_grow(growth, mapping->rights & PROT_WRITE ? growth : 0) ||
        (growth && !can_show(mapping, mapping->offset + (start - mapping->start) + size)))
        return -ENOMEM;

    if (!must_move && range_is_free(start + old_size, start + size)) {
        add_like(*mapping, start + old_size, start + old_size, growth);
        populate_early(start + old_size, start + size);
        return (long)start;
    }
    long destination =
        flags & MREMAP_MAYMOVE ? choose_destination(arguments, old_size, size) : -ENOMEM;
    if (destination < 0)
        return destination;
    add_like(*mapping_at(start), start, (uint64_t)destination, size);
    move_pages(start, start + smaller(old_size, size), (uint64_t)destination);
    populate_early((uint64_t)destination, (uint64_t)destination + size);
    if (flags & MREMAP_DONTUNMAP) {
        pages_remove(start, start + old_size);
        populate_early(start, start + old_size);
    } else {
        unmap_range(start, start + old_size, NULL);
    }
    return destination;
}

SYSCALL_HANDLER(mremap) {
    uint64_t old_size = align_up(arguments[1], PAGE_SIZE), size = align_up(arguments[2], PAGE_SIZE);
    uint64_t flags = arguments[3];
    if (arguments[0] % PAGE_SIZE || !size || size > USER_ADDRESS_END ||
        old_size > USER_ADDRESS_END ||
        flags & ~(uint64_t)(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) ||
        (flags && !(flags & MREMAP_MAYMOVE)) || (flags & MREMAP_DONTUNMAP && size != old_size))
        return -EINVAL;
    if (memory_is_sealed(arguments[0], old_size ?: 1) ||
        (flags & MREMAP_FIXED && memory_is_sealed(arguments[4], size)))
        return -EPERM;
    if (size < old_size)
        memory_write_back(arguments[0] + size, old_size - size, WRITE_BACK_UNMAP);
    /* A stored file's mapping can grow only if the file can still be read. */
    if (size > old_size && (memory_write_back(arguments[0], PAGE_SIZE, WRITE_BACK_KEEP) < 0 ||
                            memory_write_back(arguments[0], PAGE_SIZE, WRITE_BACK_RELOAD) < 0))
        return -ENOMEM;
    lock_memory_to_unmap(arguments[4], flags & MREMAP_FIXED ? size : 0);
    long result = remap(arguments, old_size, size);
    unlock_memory();
    if (result > 0 && size > old_size &&
        memory_write_back(result + old_size, size - old_size, WRITE_BACK_RELOAD) < 0)
        abort_enclave("a mapping has grown over a part of its file that cannot be read");
    return result;
}
