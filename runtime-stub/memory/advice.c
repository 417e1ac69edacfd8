/* The calls that look at mapped ranges or advise on them: madvise, msync, mlock, mseal, mincore,
 * mbind and get_mempolicy. */
#include "boundary/ocall.h"
#include "marshal/forward.h"
#include "marshal/hooks.h"
#include "marshal/program_memory.h"
#include "memory/address_space.h"

/* mlock commits no more than Linux would let any user lock. */
#define USUAL_LOCK_LIMIT 0x800000
#define BIT(advice) (1ULL << (advice))
#define HINTS                                                                                      \
    (BIT(MADV_NORMAL) | BIT(MADV_RANDOM) | BIT(MADV_SEQUENTIAL) | BIT(MADV_WILLNEED) |             \
     BIT(MADV_MERGEABLE) | BIT(MADV_UNMERGEABLE) | BIT(MADV_HUGEPAGE) | BIT(MADV_NOHUGEPAGE) |     \
     BIT(MADV_DONTDUMP) | BIT(MADV_DODUMP) | BIT(MADV_COLD) | BIT(MADV_PAGEOUT) |                  \
     BIT(MADV_POPULATE_READ) | BIT(MADV_POPULATE_WRITE))

static const struct advice {
    uint8_t number, sets, clears; /* marks */
    bool discards;
} advice_table[] = {
    {MADV_DONTNEED, .discards = true},
    {MADV_DONTNEED_LOCKED, .discards = true},
    {MADV_FREE, .discards = true},
    {MADV_REMOVE, .discards = true},
    {MADV_DONTFORK, .sets = FORK_OMIT},
    {MADV_DOFORK, .clears = FORK_OMIT},
    {MADV_WIPEONFORK, .sets = FORK_WIPE},
    {MADV_KEEPONFORK, .clears = FORK_WIPE},
    {MADV_GUARD_INSTALL, .sets = MARK_GUARD, .discards = true},
    {MADV_GUARD_REMOVE, .clears = MARK_GUARD},
};

static long check_range(uint64_t start, uint64_t size, uint64_t *end) {
    *end = start + align_up(size, PAGE_SIZE);
    if (start % PAGE_SIZE || (size && *end <= start))
        return -EINVAL;
    return memory_is_mapped(start, *end) ? 0 : -ENOMEM;
}

static long check_advice(const struct mapping *mapping, struct advice advice) {
    bool is_private_zeros = holds_zeros(mapping) && !mapping->is_shared;
    if (mapping->marks & MARK_SEALED && !(mapping->rights & PROT_WRITE) && !mapping->is_shared &&
        (advice.discards || advice.sets))
        return -EPERM;
    if (mapping->marks & MARK_LOCKED && advice.discards && advice.number != MADV_DONTNEED_LOCKED)
        return -EINVAL;
    if (advice.number == MADV_REMOVE)
        return mapping->kind == MAPPING_HOST || (holds_zeros(mapping) && mapping->is_shared)
                   ? 0
                   : -EINVAL;
    bool needs_zeros = advice.number == MADV_FREE || advice.sets;
    return needs_zeros && advice.number != MADV_DONTFORK && !is_private_zeros ? -EINVAL : 0;
}

static long advise_part(const struct mapping *mapping, uint64_t start, uint64_t end,
                        struct advice advice) {
    long error = check_advice(mapping, advice);
    if (!error && mapping->kind == MAPPING_HOST)
        error = call_on_shared(__NR_madvise, start, end, advice.number);
    if (error)
        return error;
    /* Without a view a copied file cannot be read again, so its pages stay. Shared zeros stay as
     * on Linux. */
    bool stays = holds_zeros(mapping) ? mapping->is_shared && advice.number != MADV_REMOVE
                                      : mapping->kind == MAPPING_COPIED && !has_view(mapping);
    stays |= mapping->kind == MAPPING_TRAMPOLINES; /* copies of shuffled code lie among them */
    if (advice.discards && !stays && can_use_spares(mapping) && !advice.sets)
        spares_keep(start, end, CLOSED_SPARE);
    else if (advice.discards && !stays)
        pages_remove(start, end);
    /* Programs ask for this to learn of a short file by an errno, and not by SIGBUS. */
    if (has_view(mapping) &&
        (advice.number == MADV_POPULATE_READ || advice.number == MADV_POPULATE_WRITE)) {
        populate(mapping, start, end);
        return page_state(end - PAGE_SIZE) ? 0 : mapping->rights ? -EFAULT : -EINVAL;
    }
    if (advice.sets || advice.clears)
        change_marks(start, end, advice.sets, advice.clears);
    if (is_sgx1())
        populate_early(start, end);
    return 0;
}

SYSCALL_HANDLER(madvise) {
    uint64_t start = arguments[0], end;
    unsigned wanted = arguments[2];
    struct advice advice = {.number = wanted};
    bool is_known = wanted < 64 && BIT(wanted) & HINTS;
    for (size_t i = 0; !is_known && i < COUNT_OF(advice_table); i++)
        is_known = (advice = advice_table[i]).number == wanted;
    if (!is_known)
        return -EINVAL;
    /* As on Linux, the mapped parts take the advice even if there are holes. */
    long hole = check_range(start, arguments[1], &end), error = hole == -EINVAL ? hole : 0;
    SCOPED_MEMORY_LOCK();
    while (!error && start < end) {
        const struct mapping *mapping = next_mapping(start);
        if (!mapping || mapping->start >= end)
            break;
        uint64_t from = larger(start, mapping->start);
        start = smaller(end, mapping->end);
        error = advise_part(mapping, from, start, advice);
    }
    return error ? error : hole;
}

static bool is_outside(uint64_t address) {
    return address >= manifest()->enclave_size;
}

SYSCALL_HANDLER(msync) {
    uint64_t start = arguments[0], end, flags = (uint32_t)arguments[2];
    if (flags & ~(uint64_t)(MS_ASYNC | MS_SYNC | MS_INVALIDATE) ||
        (flags & MS_ASYNC && flags & MS_SYNC))
        return -EINVAL;
    long error = check_range(start, arguments[1], &end);
    if (error)
        return error;
    if (is_outside(start))
        return call_on_shared(__NR_msync, start, end, flags);
    return memory_write_back(start, end - start,
                             flags & MS_SYNC ? WRITE_BACK_SYNC : WRITE_BACK_KEEP);
}

/* Only shared memory is really locked. Programs mostly lock pages to keep secrets out of swap, and
 * an enclave's pages reach swap encrypted. */
SYSCALL_HANDLER(mlock) {
    uint64_t start = align_down(arguments[0], PAGE_SIZE), end;
    unsigned flags = number == __NR_mlock2 ? arguments[2] : 0;
    long error = flags & ~MLOCK_ONFAULT
                     ? -EINVAL
                     : check_range(start, arguments[1] + (arguments[0] - start), &end);
    if (!error && is_outside(start))
        error = call_on_shared(number, start, end, flags);
    if (error)
        return error;
    if (number != __NR_munlock && !flags)
        memory_reach_range(start, smaller(end - start, USUAL_LOCK_LIMIT), PROT_READ, true);
    SCOPED_MEMORY_LOCK();
    change_marks(start, end, number == __NR_munlock ? 0 : MARK_LOCKED, MARK_LOCKED);
    return 0;
}

SYSCALL_HANDLER(mlockall) {
    int flags = number == __NR_mlockall ? (int)arguments[0] & ~MCL_ONFAULT : 0;
    if (number == __NR_mlockall && (!flags || flags & ~(MCL_CURRENT | MCL_FUTURE)))
        return -EINVAL;
    SCOPED_MEMORY_LOCK();
    address_space()->new_marks = flags & MCL_FUTURE ? MARK_LOCKED : 0;
    if (flags != MCL_FUTURE)
        change_marks(0, UINT64_MAX, flags ? MARK_LOCKED : 0, MARK_LOCKED);
    return 0;
}

SYSCALL_HANDLER(mseal) {
    uint64_t end;
    long error = arguments[2] ? -EINVAL : check_range(arguments[0], arguments[1], &end);
    SCOPED_MEMORY_LOCK();
    if (!error)
        change_marks(arguments[0], end, MARK_SEALED, 0);
    return error;
}

static long find_resident_pages(uint64_t start, uint8_t *resident, size_t count) {
    if (!is_outside(start)) {
        for (size_t i = 0; i < count; i++)
            resident[i] = page_state(start + i * PAGE_SIZE) != 0;
        return 0;
    }
    SCOPED_STAGING();
    uint64_t untrusted_resident = staging_allocate(count);
    long error = call_on_shared(__NR_mincore, start, start + count * PAGE_SIZE, untrusted_resident);
    copy_from_untrusted(resident, untrusted_resident, count);
    return error;
}

SYSCALL_HANDLER(mincore) {
    uint64_t start = arguments[0], end, destination = arguments[2];
    uint8_t resident[1024];
    long error = check_range(start, smaller(arguments[1], USER_ADDRESS_END), &end);
    for (size_t count; !error && start < end; start += count * PAGE_SIZE, destination += count) {
        count = smaller(sizeof resident, (end - start) / PAGE_SIZE);
        error = find_resident_pages(start, resident, count);
        error = error ? error : copy_to_program(destination, resident, count);
    }
    return error;
}

/* The driver places an enclave's pages by itself, so inside a policy is only kept. With no range,
 * the loader has the kernel judge the policy, and returns it packed. */
SYSCALL_HANDLER(mbind) {
    uint64_t start = arguments[0], end, sent[6] = {};
    size_t first = is_outside(start) ? 0 : 2;
    memcpy(sent + first, arguments + first, sizeof sent - first * sizeof *sent);
    long policy = check_range(start, arguments[1], &end) ?: forward_syscall(number, sent);
    if (policy < 0)
        return policy == -ENOMEM ? -EFAULT : policy;
    SCOPED_MEMORY_LOCK();
    change_marks(start, end, (uint64_t)policy << NUMA_SHIFT, UINT64_MAX << NUMA_SHIFT);
    return 0;
}

/* In the place of an address inside, the loader gets the complement of the packed policy. */
SYSCALL_HANDLER(get_mempolicy) {
    uint64_t address = arguments[3];
    uint64_t sent[6] = {arguments[0], arguments[1], arguments[2], address != 0, arguments[4]};
    struct mapping mapping;
    if (memory_next_mapping(address, &mapping) && mapping.start <= address)
        sent[3] = is_outside(address) ? address : ~(mapping.marks >> NUMA_SHIFT);
    return forward_syscall(number, sent);
}
