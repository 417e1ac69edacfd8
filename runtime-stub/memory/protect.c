/* Changing the rights of the program's pages. */
#include "marshal/forward.h"
#include "memory/address_space.h"
#include "memory/map.h"
#include "policy/policy.h"
#include "state/shuffle_hooks.h"

#define KNOWN_RIGHTS (PAGE_RIGHTS | PROT_SEM | PROT_GROWSDOWN)

static bool may_become_code(const struct mapping *mapping, int rights) {
    if (mapping->kind == MAPPING_COPIED && !(mapping->rights & PROT_EXEC))
        return policy_allows_unmeasured_code(mapping->source->path);
    if (mapping->kind == MAPPING_MEASURED && mapping->entry->flags & MAY_BE_MAPPED_AS_CODE &&
        !mapping->was_writable && !(rights & PROT_WRITE))
        return true;
    return policy_allows_generated_code();
}

static long check_rights(const struct mapping *mapping, int rights) {
    if (rights & PROT_EXEC && mapping->kind == MAPPING_HOST)
        return memory_refuse_shared_code(!mapping->source && !mapping->is_segment);
    if (rights & PROT_EXEC && !may_become_code(mapping, rights))
        return -EACCES;
    return rights & mapping->forbidden_rights ? -EACCES : 0;
}

/* Whether a file's page is patched depends on its rights. Dropping the unchanged pages has them
 * loaded again in the right form. */
static void drop_clean_pages(uint64_t start, uint64_t end) {
    for (uint64_t stop; start < end; start = stop) {
        stop = page_run_end(start, end, PAGE_DIRTY);
        if (!(page_state(start) & PAGE_DIRTY))
            pages_remove(start, stop);
    }
}

static long protect_part(const struct mapping *mapping, uint64_t start, uint64_t end, int rights) {
    if (mapping->marks & MARK_SEALED)
        return -EPERM;
    if (mapping->rights == rights || mapping->kind == MAPPING_TRAMPOLINES)
        return 0;
    if (rights & PROT_WRITE && SHUFFLE_HOOK(shuffle_forbids_writing(mapping, start, end)))
        return -EACCES;
    long error = check_rights(mapping, rights);
    if (!error && mapping->kind == MAPPING_HOST)
        error = call_on_shared(__NR_mprotect, start, end, (uint64_t)rights);
    else if (!error && rights & ~mapping->rights & PROT_WRITE && !memory_may_grow(0, end - start))
        error = -ENOMEM;
    if (error)
        return error;

    struct mapping part;
    take_mapping(start, end, &part);
    bool took_patches = mapping_takes_patches(&part);
    part.rights = rights;
    if (took_patches != mapping_takes_patches(&part))
        drop_clean_pages(start, end);
    pages_set_rights(start, end, resting_rights(&part));
    add_mapping(&part);
    populate_early(start, end);
    return 0;
}

SYSCALL_HANDLER(mprotect) {
    uint64_t address = arguments[0], size = arguments[1];
    int rights = (int)arguments[2];
    uint64_t end = address + align_up(size, PAGE_SIZE);
    if (address % PAGE_SIZE || rights & ~KNOWN_RIGHTS)
        return -EINVAL;
    if (size && end <= address)
        return -ENOMEM;
    if (!(rights & PAGE_RIGHTS))
        memory_write_back(address, end - address, WRITE_BACK_KEEP);

    SCOPED_MEMORY_LOCK();
    long error = 0;
    const struct mapping *mapping = mapping_at(address);
    if (mapping && rights & PROT_GROWSDOWN) {
        error = mapping->marks & MARK_GROWS_DOWN ? 0 : -EINVAL;
        address = mapping->start;
    }
    for (uint64_t stop; !error && address < end; address = stop) {
        mapping = mapping_at(address);
        stop = mapping ? smaller(end, mapping->end) : end;
        error = mapping ? protect_part(mapping, address, stop, rights & PAGE_RIGHTS) : -ENOMEM;
    }
    return error;
}
