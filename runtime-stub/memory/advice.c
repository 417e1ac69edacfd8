/* The calls that look at mapped ranges or advise on them: madvise, msync, mlock and mincore. */
#include "boundary/ocall.h"
#include "boundary/untrusted.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "memory/address_space.h"

#define BIT(advice) (1ULL << (advice))
#define DISCARDING_ADVICE (BIT(MADV_DONTNEED) | BIT(MADV_DONTNEED_LOCKED) | BIT(MADV_FREE))
#define FORK_ADVICE                                                                                \
    (BIT(MADV_DONTFORK) | BIT(MADV_DOFORK) | BIT(MADV_WIPEONFORK) | BIT(MADV_KEEPONFORK))
#define HINTS                                                                                      \
    (BIT(MADV_NORMAL) | BIT(MADV_RANDOM) | BIT(MADV_SEQUENTIAL) | BIT(MADV_WILLNEED) |             \
     BIT(MADV_MERGEABLE) | BIT(MADV_UNMERGEABLE) | BIT(MADV_HUGEPAGE) | BIT(MADV_NOHUGEPAGE) |     \
     BIT(MADV_DONTDUMP) | BIT(MADV_DODUMP) | BIT(MADV_COLD) | BIT(MADV_PAGEOUT) |                  \
     BIT(MADV_POPULATE_READ) | BIT(MADV_POPULATE_WRITE))

static long check_range(uint64_t start, uint64_t size, uint64_t *end) {
    *end = start + align_up(size, PAGE_SIZE);
    if (start % PAGE_SIZE || (size && *end <= start))
        return -EINVAL;
    return memory_is_mapped(start, *end) ? 0 : -ENOMEM;
}

static long advise_part(const struct mapping *mapping, uint64_t start, uint64_t end, int advice) {
    if (mapping->kind == MAPPING_HOST) {
        long error = call_on_shared(__NR_madvise, start, end, (uint64_t)advice);
        if (error || !(BIT(advice) & FORK_ADVICE))
            return error;
    }
    bool is_shared_zeros = mapping->is_shared && holds_zeros(mapping);
    if ((advice == MADV_REMOVE && !is_shared_zeros) ||
        ((advice == MADV_FREE || advice == MADV_WIPEONFORK) &&
         (!holds_zeros(mapping) || is_shared_zeros)))
        return -EINVAL;
    /* A copied file cannot be read again, so its pages stay. Shared ones stay as on Linux. */
    uint64_t discarding = is_shared_zeros ? BIT(MADV_REMOVE) : DISCARDING_ADVICE;
    if (BIT(advice) & discarding && mapping->kind != MAPPING_COPIED) {
        pages_remove(start, end);
        if (is_sgx1())
            populate(mapping, start, end);
    }
    struct mapping part;
    if (BIT(advice) & FORK_ADVICE && take_mapping(start, end, &part)) {
        uint8_t bit = advice == MADV_DONTFORK || advice == MADV_DOFORK ? FORK_OMIT : FORK_WIPE;
        bool is_set = advice == MADV_DONTFORK || advice == MADV_WIPEONFORK;
        part.fork_advice = is_set ? part.fork_advice | bit : part.fork_advice & ~bit;
        add_mapping(&part);
    }
    return 0;
}

SYSCALL_HANDLER(madvise) {
    uint64_t start = arguments[0], end;
    int advice = (int)arguments[2];
    if ((unsigned)advice >= 64 ||
        !(BIT(advice) & (DISCARDING_ADVICE | FORK_ADVICE | HINTS | BIT(MADV_REMOVE))))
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
    long error = check_range(start, arguments[1] + (arguments[0] - start), &end);
    return error || !is_outside(start) ? error : call_on_shared(number, start, end, 0);
}

SYSCALL_HANDLER(mlock2) {
    return (int)arguments[2] & ~MLOCK_ONFAULT ? -EINVAL : sys_mlock(__NR_mlock, arguments);
}

SYSCALL_HANDLER(mlockall) {
    int flags = (int)arguments[0] & ~MCL_ONFAULT;
    return flags && !(flags & ~(MCL_CURRENT | MCL_FUTURE)) ? 0 : -EINVAL;
}

SYSCALL_HANDLER(munlockall) {
    return 0;
}

static long find_resident_pages(uint64_t start, uint8_t *resident, size_t count) {
    if (!is_outside(start)) {
        for (size_t i = 0; i < count; i++)
            resident[i] = page_state(start + i * PAGE_SIZE) != 0;
        return 0;
    }
    size_t mark = staging_mark();
    uint64_t untrusted_resident = staging_allocate(count);
    long error = call_on_shared(__NR_mincore, start, start + count * PAGE_SIZE, untrusted_resident);
    copy_from_untrusted(resident, untrusted_resident, count);
    staging_release(mark);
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
