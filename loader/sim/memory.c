/* The real memory behind the enclave's pages: private, and protected lazily. */
#include "sim/pages.h"

#define STAGING_AREA_SIZE 0x2000000
#define POPULATED_AHEAD 0x10000
#define LONGEST_COPIED_RUN 0x10000
#define JUNK_WINDOW 0x40000
/* The bits of a state in which pages must agree to get the same real rights. */
#define RIGHTS_BITS (~(uint32_t)(SECINFO_PR | PAGE_LIMIT | PAGE_MOVED | PAGE_STARTS_MAPPING))

/* EACCEPTCOPY is atomic: no thread may see its page half filled. So a run of such pages is filled
 * outside the enclave, and moved in by one remapping when it is first needed. */
static struct {
    uint64_t start, end;           /* of the run, in the enclave */
    uint64_t next, populated, top; /* where the run lies meanwhile, and the room beyond it */
} staged;

static struct {
    uint64_t start, end;
} constant_file;

/* As on hardware, neither a fork child nor a core dump gets a copy. */
static void keep_to_this_process(uint64_t start, uint64_t size) {
    host_syscall(__NR_madvise, start, size, MADV_DONTFORK);
    host_syscall(__NR_madvise, start, size, MADV_DONTDUMP);
}

void *allocate_uninherited(size_t size) {
    void *memory = allocate_pages(size);
    if (memory) {
        keep_to_this_process((uint64_t)memory, size);
        host_syscall(__NR_madvise, memory, size, MADV_NOHUGEPAGE);
    }
    return memory;
}

static uint64_t lowest_address(void) {
    return MAX(enclave.base, LOWEST_PAGE);
}

static uint64_t enclave_end(void) {
    return enclave.base + enclave.size;
}

static bool map_blank(uint64_t start, uint64_t end) {
    if (host_syscall(__NR_mmap, start, end - start, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) < 0)
        return false;
    keep_to_this_process(start, end - start);
    assign_enclave_key(start, end - start, PROT_NONE);
    return true;
}

/* The kernel merges neighbouring mappings only if they were split from one that had been written
 * to. So write one byte now, before any split. */
static void make_mergeable(uint64_t start, uint64_t end) {
    if (host_syscall(__NR_mprotect, start, end - start, READ_WRITE) < 0)
        return;
    *(volatile char *)(in_enclave(RUNTIME_BASE) ? RUNTIME_BASE : start) = 0;
    host_syscall(__NR_mprotect, start, end - start, PROT_NONE);
}

bool memory_create(void) {
    staged = (typeof(staged)){};
    if (!page_states_create() || !map_blank(lowest_address(), enclave_end()))
        return false;
    make_mergeable(lowest_address(), enclave_end());
    return true;
}

/* The rights that the real mapping may have: those that both the EPCM and the host give. */
static int due_rights(uint32_t state) {
    if (!is_settled(state) || (state & (PAGE_JUNK | PAGE_STAGED)))
        return PROT_NONE;
    int host = rights_at(state, HOST_SHIFT);
    return rights_at(state, 0) & (host ? host | PROT_READ : PROT_NONE);
}

static long try_protect(uint64_t start, uint64_t end, int rights) {
    /* The model reads instructions, so its code is never execute-only. */
    return host_syscall(__NR_mprotect, start, end - start, rights ? rights | PROT_READ : rights);
}

void memory_drop_rights(uint64_t start, uint64_t end) {
    start = MAX(start, lowest_address());
    end = MIN(end, enclave_end());
    if (start < end && try_protect(start, end, PROT_NONE) == 0)
        page_states_update(start, end, PAGE_REAL, 0);
    enclave.generation++;
}

/* For when the process has reached vm.max_map_count: pages without rights merge into few mappings.
 * The runtime's pages keep theirs, since the model runs on its stacks. */
static void make_room_for_mappings(void) {
    memory_drop_rights(RUNTIME_END, UINT64_MAX);
    memory_drop_rights(0, RUNTIME_BASE);
}

[[noreturn]] static void fail_to_map(long error) {
    fail("the simulator cannot map enclave memory: %s; raise vm.max_map_count, or the limit on "
         "data size",
         error_text(error));
}

static void note_rights(uint64_t start, uint64_t end, int rights) {
    if ((rights & PROT_EXEC) && model_hooks.note_code)
        model_hooks.note_code(start, end);
}

static void protect(uint64_t start, uint64_t end, int rights) {
    if (try_protect(start, end, rights) < 0) {
        make_room_for_mappings();
        long result = try_protect(start, end, rights);
        if (result < 0)
            fail_to_map(result);
    }
    page_states_update(start, end, PAGE_REAL, rights << REAL_SHIFT);
    note_rights(start, end, rights);
}

void memory_open(uint64_t start, uint64_t end) {
    if (rights_at(page_state(start), REAL_SHIFT) != READ_WRITE ||
        page_run_end(start, end, PAGE_REAL) != end)
        protect(start, end, READ_WRITE);
}

void declare_constant_file(const void *start, size_t size) {
    constant_file = (typeof(constant_file)){(uint64_t)start, (uint64_t)start + size};
}

bool memory_share(uint64_t start, uint64_t end, const void *source) {
    uint64_t from = (uint64_t)source, size = end - start;
    if (model.strict || from < constant_file.start || from + size > constant_file.end)
        return false;
    if (host_syscall(__NR_mremap, from, size, size,
                     MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, start) < 0) {
        map_blank(start, end); /* Linux before 5.13 refuses, after it has unmapped the target */
        return false;
    }
    keep_to_this_process(start, size);
    page_states_update(start, end, PAGE_REAL, PAGE_MOVED | PROT_READ << REAL_SHIFT);
    return true;
}

void memory_apply_rights(uint64_t start, uint64_t end) {
    enclave.generation++;
    for (uint64_t run_end; start < end; start = run_end) {
        uint32_t state = page_state(start);
        int real = rights_at(state, REAL_SHIFT);
        run_end = page_run_end(start, end, real ? RIGHTS_BITS : PAGE_REAL);
        if (real && real != due_rights(state))
            protect(start, run_end, due_rights(state));
    }
}

/* Frees the pages. Those that were moved in lie in mappings that never merge with
 * their neighbours, so they get a fresh mapping. */
void memory_discard(uint64_t start, uint64_t end) {
    bool were_moved =
        (page_state(start) & PAGE_MOVED) || page_run_end(start, end, PAGE_MOVED) < end;
    if (!were_moved || !map_blank(start, end))
        host_syscall(__NR_madvise, start, end - start, MADV_DONTNEED);
}

void memory_free_page_tables(uint64_t start, uint64_t end) {
    if (!(page_state(start) & SECINFO_TYPE) && page_run_end(start, end, SECINFO_TYPE) == end)
        map_blank(start, end);
}

static long try_move(uint64_t from, uint64_t to, uint64_t size, int rights) {
    long result = rights == READ_WRITE ? 0 : try_protect(from, from + size, rights);
    if (result < 0)
        return result;
    return host_syscall(__NR_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to);
}

void memory_publish_staged(void) {
    uint64_t size = staged.end - staged.start;
    if (size == 0)
        return;
    int rights = due_rights(page_state(staged.start) & ~PAGE_STAGED);
    if (try_move(staged.next, staged.start, size, rights) < 0) {
        make_room_for_mappings();
        long result = try_move(staged.next, staged.start, size, rights);
        if (result < 0)
            fail_to_map(result);
    }
    page_states_update(staged.start, staged.end, PAGE_STAGED, PAGE_MOVED | rights << REAL_SHIFT);
    note_rights(staged.start, staged.end, rights);
    staged.next += size;
    staged.start = staged.end;
}

/* For a thread in the enclave. If it is the only one, nobody can see a page half filled, and to
 * copy a short run is cheaper than to move it. */
static void publish_from_inside(void) {
    uint64_t size = staged.end - staged.start;
    if (size == 0 || size > LONGEST_COPIED_RUN || enclave.tcs_count > 1) {
        memory_publish_staged();
        return;
    }
    int rights = due_rights(page_state(staged.start) & ~PAGE_STAGED);
    protect(staged.start, staged.end, READ_WRITE);
    host_syscall(__NR_madvise, staged.start, size, MADV_POPULATE_WRITE);
    memcpy((void *)staged.start, (const void *)staged.next, size);
    if (rights != READ_WRITE)
        protect(staged.start, staged.end, rights);
    page_states_update(staged.start, staged.end, PAGE_STAGED, 0);
    staged.start = staged.end;
}

static void reserve_staging_area(void) {
    staged.next = staged.populated = (uint64_t)allocate_uninherited(STAGING_AREA_SIZE);
    if (!staged.next)
        fail_to_map(-ENOMEM);
    staged.top = staged.next + STAGING_AREA_SIZE;
    assign_enclave_key(staged.next, STAGING_AREA_SIZE, READ_WRITE);
}

void memory_stage(uint64_t address, const void *source) {
    uint64_t place = staged.next + (staged.end - staged.start);
    if (address != staged.end || place == staged.top ||
        page_state(staged.start) != (page_state(address) | PAGE_STAGED)) {
        publish_from_inside();
        if (staged.next == staged.top)
            reserve_staging_area();
        staged.start = address;
        place = staged.next;
    }
    if (place == staged.populated) {
        host_syscall(__NR_madvise, place, POPULATED_AHEAD, MADV_POPULATE_WRITE);
        staged.populated += POPULATED_AHEAD;
    }
    memcpy((void *)place, source, PAGE_SIZE);
    staged.end = address + PAGE_SIZE;
    page_states_update(address, staged.end, 0, PAGE_STAGED);
}

static void fill_junk_around(uint64_t page) {
    uint64_t window = round_down(page, JUNK_WINDOW);
    uint64_t start = page_run_start(page, MAX(window, enclave.base), PAGE_JUNK);
    uint64_t end = page_run_end(page, MIN(window + JUNK_WINDOW, enclave_end()), PAGE_JUNK);
    memory_open(start, end);
    fill_with_junk((void *)start, end - start);
    page_states_update(start, end, PAGE_JUNK, 0);
    memory_apply_rights(start, end);
}

/* Gives the page its due rights, along with all its neighbours that wait for the same. */
static void widen(uint64_t page) {
    if (page_state(page) & PAGE_STAGED)
        publish_from_inside();
    if (page_state(page) & PAGE_JUNK)
        fill_junk_around(page);
    uint32_t state = page_state(page);
    if (model_hooks.note_access && model_hooks.note_access(page))
        protect(page, page + PAGE_SIZE, due_rights(state));
    else if (rights_at(state, REAL_SHIFT) != due_rights(state))
        protect(page_run_start(page, enclave.base, RIGHTS_BITS),
                page_run_end(page, enclave_end(), RIGHTS_BITS), due_rights(state));
}

static bool page_fault(uint64_t address, int access, uint16_t cause, struct fault *fault) {
    cause |= access & PROT_WRITE ? PAGE_FAULT_WRITE : 0;
    cause |= access & PROT_EXEC ? PAGE_FAULT_FETCH : 0;
    *fault = (struct fault){VECTOR_PF, cause | PAGE_FAULT_USER, address};
    return false;
}

bool epcm_fault(uint64_t address, int access, struct fault *fault) {
    return page_fault(address, access, PAGE_FAULT_PRESENT | PAGE_FAULT_EPCM, fault);
}

bool translate_page(uint64_t address, int access, uint32_t *state, struct fault *fault) {
    uint64_t page = round_down(address, PAGE_SIZE);
    *state = page_state(page);
    int host = rights_at(*state, HOST_SHIFT);
    bool exists = *state & SECINFO_TYPE;
    if (!host || (access & ~(host | PROT_READ)))
        return page_fault(address, access, host && exists ? PAGE_FAULT_PRESENT : 0, fault);
    if (exists) {
        /* The driver also refuses a page whose mapping has more rights than its limit. */
        return !(host & ~rights_at(*state, LIMIT_SHIFT)) || page_fault(address, access, 0, fault);
    }
    if (*state & PAGE_DANGLING)
        return epcm_fault(address, access, fault);
    if (!model.sgx2 || driver_withholds_page(page))
        return page_fault(address, access, 0, fault);

    uint32_t added = SECINFO_REG | SECINFO_PENDING | READ_WRITE | PAGE_LIMIT;
    page_states_update(page, page + PAGE_SIZE, 0, added);
    *state |= added;
    enclave.counters.added_pages++;
    count_new_pages(1);
    if (model_hooks.note_new_page)
        model_hooks.note_new_page(page);
    charge_transition();
    return true;
}

bool access_page(uint64_t address, int access, struct fault *fault) {
    uint32_t state;
    if (!translate_page(address, access, &state, fault))
        return false;
    if (!is_settled(state) || (access & ~rights_at(state, 0)))
        return epcm_fault(address, access, fault);
    if (access & ~rights_at(state, REAL_SHIFT))
        widen(round_down(address, PAGE_SIZE));
    return true;
}

bool is_operand(uint64_t address, uint64_t alignment) {
    return address % alignment == 0 && in_enclave(address);
}
