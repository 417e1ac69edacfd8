#include "memory/pages.h"

#include <linux/mman.h>

#include "boundary/enclu.h"
#include "boundary/ocall.h"
#include "memory/memory.h"
#include "state/enclave.h"

#define SMALL_PAGE_MAP 0x400000
#define FRESH_PAGE_MAP 0x40000 /* enough for two or three small programs */

static uint64_t page_map_size, page_map_added; /* in use, and at the most so far */
static const uint8_t *zero_page;
static uint8_t *scratch;
uint64_t spare_size;

static void change_page(uint64_t leaf, uint64_t flags, uint64_t address, const void *source) {
    struct sgx_secinfo secinfo = {.flags = flags};
    if (enclu(leaf, &secinfo, address, source) && leaf != ENCLU_EMODPE)
        abort_enclave("the host did not change a page of the enclave as asked");
}

static void ask_host(enum ocall_code code, uint64_t start, uint64_t end, uint64_t argument) {
    long result = ocall(code, start, end - start, argument);
    if (result)
        abort_enclave("the host could not change the enclave's pages (errno %d)", (int)-result);
}

void pages_make_tcs(uint64_t address) {
    ask_host(OCALL_RETYPE_PAGES, address, address + PAGE_SIZE, PAGE_TYPE_TCS);
    enclu_accept(address, address + PAGE_SIZE, SECINFO_TCS | SECINFO_MODIFIED);
}

static void *extend_page_map(uint64_t size) {
    if (page_map_size + size > (is_sgx1() ? manifest()->sgx1_page_map_size : PAGE_MAP_LIMIT))
        abort_enclave("the program has touched more addresses than the page map can hold");
    uint64_t address = PAGE_MAP_BASE + page_map_size;
    page_map_size += size;
    if (page_map_size <= page_map_added)
        return memset((void *)address, 0, size);
    page_map_added = page_map_size;
    pages_add_for_runtime(address, size);
    return (void *)address;
}

void pages_start(void) {
    scratch = extend_page_map(SCRATCH_SIZE + PAGE_SIZE);
    zero_page = scratch + SCRATCH_SIZE;
    if (is_sgx1())
        ask_host(OCALL_RESTRICT_PAGES, LOWEST_PAGE, LOWEST_PAGE + manifest()->sgx1_heap_size, 0);
}

uint8_t *pages_scratch(void) {
    return scratch;
}

bool pages_are_cheap_at(uint64_t address) {
    return page_map_size < SMALL_PAGE_MAP || find_leaf(address);
}

static void *require_part(uint32_t *offset) {
    if (!*offset)
        *offset = (uint64_t)extend_page_map(PAGE_SIZE) - PAGE_MAP_BASE;
    return page_map_part(*offset);
}

static void set_states(uint64_t start, uint64_t end, uint8_t state) {
    while (start < end) {
        uint32_t *directory = require_part(&page_directories[start / DIRECTORY_SPAN]);
        uint8_t *leaf = require_part(&directory[start / LEAF_SPAN % LEAVES_PER_DIRECTORY]);
        uint64_t stop = smaller(end, align_down(start, LEAF_SPAN) + LEAF_SPAN);
        memset(leaf + start / PAGE_SIZE % PAGE_SIZE, state, (stop - start) / PAGE_SIZE);
        start = stop;
    }
}

static void fill_fixed_pages(uint64_t start, uint64_t end, int rights, const void *content) {
    ask_host(OCALL_RESTRICT_PAGES, start, end, READ_WRITE);
    if (content)
        memcpy((void *)start, content, end - start);
    else
        memset((void *)start, 0, end - start);
    if (rights != READ_WRITE)
        ask_host(OCALL_RESTRICT_PAGES, start, end, (uint64_t)rights);
}

void pages_add(uint64_t start, uint64_t end, uint8_t state, const void *content) {
    int rights = state & PAGE_RIGHTS;
    if (page_state(start) || page_run_end(start, end, PAGE_PRESENT) != end)
        abort_enclave("a page of the enclave was about to be accepted twice");
    pages_remove_marked(start, end, PAGE_SPARE);
    if (is_sgx1()) {
        fill_fixed_pages(start, end, rights, content);
    } else if (!content && rights == READ_WRITE) {
        pages_add_for_runtime(start, end - start);
    } else {
        for (uint64_t page = start; page < end; page += PAGE_SIZE)
            change_page(ENCLU_EACCEPTCOPY, SECINFO_REG | (uint64_t)rights, page,
                        content ? (const uint8_t *)content + (page - start) : zero_page);
        count_accepted_pages(end - start);
    }
    set_states(start, end,
               state | PAGE_PRESENT | (rights & PROT_WRITE ? PAGE_DIRTY | PAGE_UNSAVED : 0));
}

void pages_change(uint64_t start, uint64_t end, uint8_t state) {
    int old = page_record(start) & PAGE_RIGHTS, rights = state & PAGE_RIGHTS;
    /* The page map is read without a lock, so it loses a right before the page does, and gains one
     * only afterwards. */
    set_states(start, end, (uint8_t)(state & ~(rights & ~old)));
    if (is_sgx1()) {
        ask_host(OCALL_RESTRICT_PAGES, start, end, (uint64_t)rights);
    } else {
        if (old & ~rights) {
            ask_host(OCALL_RESTRICT_PAGES, start, end, (uint64_t)(old & rights));
            enclu_accept(start, end, SECINFO_REG | SECINFO_PR | (uint64_t)(old & rights));
        }
        for (uint64_t page = start; rights & ~old && page < end; page += PAGE_SIZE)
            change_page(ENCLU_EMODPE, (uint64_t)rights, page, NULL);
    }
    set_states(start, end, state);
}

void pages_set_rights(uint64_t start, uint64_t end, int rights) {
    int gained = rights | (rights & PROT_WRITE ? PAGE_DIRTY | PAGE_UNSAVED : 0);
    for (uint64_t stop; start < end; start = stop) {
        stop = page_run_end(start, end, UINT8_MAX);
        if (page_state(start) && (page_state(start) & PAGE_RIGHTS) != rights)
            pages_change(start, stop, (uint8_t)((page_state(start) & ~PAGE_RIGHTS) | gained));
    }
}

void pages_set_unsaved(uint64_t start, uint64_t end, bool is_unsaved) {
    for (; start < end && page_state(start); start += PAGE_SIZE)
        set_states(start, start + PAGE_SIZE,
                   (page_state(start) & ~PAGE_UNSAVED) | (is_unsaved ? PAGE_UNSAVED : 0));
}

void pages_remove_marked(uint64_t start, uint64_t end, uint8_t marks) {
    for (uint64_t stop; start < end; start = stop) {
        stop = page_run_end(start, end, marks);
        if ((page_record(start) & marks) != marks)
            continue;
        spare_size -= marks & PAGE_SPARE ? stop - start : 0;
        set_states(start, stop, 0);
        if (is_sgx1()) {
            ask_host(OCALL_RESTRICT_PAGES, start, stop, 0);
        } else {
            ask_host(OCALL_RETYPE_PAGES, start, stop, PAGE_TYPE_TRIM);
            enclu_accept(start, stop, SECINFO_TRIM | SECINFO_MODIFIED);
            ask_host(OCALL_REMOVE_PAGES, start, stop, 0);
        }
    }
}

void pages_reset(void) {
    if (page_map_size < FRESH_PAGE_MAP)
        return;
    pages_remove_marked(0, UINT64_MAX, PAGE_SPARE);
    memset(page_directories, 0, sizeof page_directories);
    page_map_size = SCRATCH_SIZE + PAGE_SIZE;
}
