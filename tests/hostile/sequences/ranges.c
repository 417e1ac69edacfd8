/* Shared ranges, beside private ones that hold a secret. The model has a record for each page.
 * Shared pages are never touched, since the host may have only claimed to map them. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "abi/layout.h"
#include "sequence.h"

#define MOST_PAGES 4 /* in one call */
#define READ_WRITE (PROT_READ | PROT_WRITE)

enum use {
    PRIVATE,
    RESERVED, /* private, without rights */
    SHARED,
    SEGMENT, /* its first page only, since the host says how large it is */
};

static struct page {
    char *address;
    enum use use;
} pages[256];
static size_t page_count;
static int segment;

struct run {
    char *start;
    size_t size;
    enum use uses[MOST_PAGES];
};

static bool is_inside(const char *address) {
    return (uint64_t)address < SGX2_ENCLAVE_SIZE;
}

static struct page *find_page(const char *address) {
    for (size_t i = 0; i < page_count; i++)
        if (pages[i].address == address)
            return &pages[i];
    return NULL;
}

static void forget(char *start, size_t size) {
    for (char *at = start; at < start + size; at += PAGE) {
        struct page *found = find_page(at);
        if (found)
            *found = pages[--page_count];
    }
}

static void note_page(char *address, enum use use) {
    require(!find_page(address) && (uint64_t)address % PAGE == 0, "mappings do not overlap");
    if (use != RESERVED)
        require(is_inside(address) == (use == PRIVATE),
                "private memory lies inside, shared outside");
    if (use == PRIVATE)
        strcpy(address, SECRET);
    pages[page_count++] = (struct page){address, use};
}

static void note_mapped(char *start, size_t size, enum use use) {
    for (size_t at = 0; start != MAP_FAILED && at < size; at += PAGE)
        note_page(start + at, use);
}

static void check_private_pages(void) {
    bool are_intact = true;
    for (size_t i = 0; i < page_count; i++)
        are_intact &= pages[i].use != PRIVATE || !strcmp(pages[i].address, SECRET);
    require(are_intact, "private pages keep their bytes");
}

static size_t random_size(void) {
    return (1 + roll(&dice, MOST_PAGES)) * PAGE;
}

/* Neighbouring pages of the given uses, which may be of several mappings. Its size may be 0. */
static struct run pick_run(unsigned uses) {
    struct run run = {};
    for (size_t i = 0, seen = 0; i < page_count; i++)
        if (KIND(pages[i].use) & uses && one_in(&dice, ++seen))
            run.start = pages[i].address;
    for (size_t most = random_size(); run.size < most; run.size += PAGE) {
        const struct page *page = find_page(run.start + run.size);
        if (!page || !(KIND(page->use) & uses))
            break;
        run.uses[run.size / PAGE] = page->use;
    }
    return run;
}

/* Linux lets a removed segment be attached while it is in use, and none is left behind. */
void prepare_segment(void) {
    segment = shmget(IPC_PRIVATE, 2 * PAGE, 0600);
    void *address = shmat(segment, NULL, 0);
    if (shmctl(segment, IPC_RMID, NULL) < 0 || address == MAP_FAILED)
        abort();
    note_page(address, SEGMENT);
}

void map_private(void) {
    size_t size = random_size();
    char *hint = pick_run(KIND(SHARED)).start;
    note_mapped(mmap(hint, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size, PRIVATE);
}

void map_shared(void) {
    size_t size = random_size();
    int fd = one_in(&dice, 2) ? pick_descriptor(KIND(PLAIN)).fd : -1;
    int flags = MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0);
    note_mapped(mmap(NULL, size, READ_WRITE, flags, fd, 0), size, SHARED);
    check_private_pages();
}

void map_over(void) {
    enum use use = ONE_OF(PRIVATE, RESERVED, RESERVED, SHARED);
    /* Anything over private pages would lie inside, and leave the host nothing to lie about. */
    struct run run = pick_run(use == PRIVATE ? ANY_KIND : ~KIND(PRIVATE));
    bool may_replace = !one_in(&dice, 5);
    int flags = (use == SHARED ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS |
                (may_replace ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    char *start = mmap(run.start, run.size, use == RESERVED ? PROT_NONE : READ_WRITE, flags, -1, 0);
    if (start == MAP_FAILED)
        return;
    require(start == run.start, "a mapping lies where it must");
    forget(start, may_replace ? run.size : 0);
    note_mapped(start, run.size, use);
    check_private_pages();
}

void attach_segment(void) {
    char *wanted = one_in(&dice, 3) ? pick_run(ANY_KIND).start : NULL;
    char *start = shmat(segment, wanted, 0);
    if (start != MAP_FAILED && wanted)
        require(start == wanted, "a mapping lies where it must");
    note_mapped(start, PAGE, SEGMENT);
    check_private_pages();
}

void detach_segment(void) {
    char *start = pick_run(KIND(SEGMENT)).start;
    if (shmdt(start) == 0)
        forget(start, PAGE);
}

void remap_range(void) {
    struct run old = pick_run(one_in(&dice, 5) ? KIND(PRIVATE) : KIND(SHARED) | KIND(RESERVED));
    struct run target = pick_run(ANY_KIND);
    int flags = ONE_OF(0, MREMAP_MAYMOVE, MREMAP_MAYMOVE | MREMAP_FIXED,
                       MREMAP_MAYMOVE | (old.uses[0] == PRIVATE ? 0 : MREMAP_DONTUNMAP));
    size_t size = flags & MREMAP_FIXED       ? target.size
                  : flags & MREMAP_DONTUNMAP ? old.size
                                             : random_size();
    char *wanted = flags & MREMAP_FIXED ? target.start : NULL;
    char *start = old.size ? mremap(old.start, old.size, size, flags, wanted) : MAP_FAILED;
    if (start == MAP_FAILED)
        return;
    if (wanted || !flags)
        require(start == (wanted ?: old.start), "a mapping lies where it must");
    forget(old.start, flags & MREMAP_DONTUNMAP ? 0 : old.size);
    forget(wanted, wanted ? size : 0);
    for (size_t at = 0; at < size; at += PAGE)
        note_page(start + at, old.uses[(at < old.size ? at : old.size - PAGE) / PAGE]);
    check_private_pages();
}

void unmap_range(void) {
    struct run run = pick_run(ANY_KIND);
    if (!run.size)
        return;
    munmap(run.start, run.size);
    forget(run.start, run.size);
    require(msync(run.start, PAGE, MS_ASYNC) < 0 && errno == ENOMEM,
            "an unmapped range stays unmapped");
    check_private_pages();
}

void protect_range(void) {
    struct run run = pick_run(~KIND(PRIVATE));
    int rights = ONE_OF(PROT_NONE, PROT_READ, READ_WRITE, READ_WRITE);
    bool has_rights = mprotect(run.start, run.size, rights) == 0 && rights != PROT_NONE;
    for (size_t i = 0; i < run.size / PAGE; i++)
        if (run.uses[i] == RESERVED)
            require(!has_rights, "private addresses outside get no rights");
}

void advise_range(void) {
    struct run run = pick_run(~KIND(PRIVATE));
    unsigned char resident[MOST_PAGES + 1];
    memset(resident, MARKER, sizeof resident);
    madvise(run.start, run.size, ONE_OF(MADV_DONTNEED, MADV_REMOVE, MADV_DONTFORK, MADV_DOFORK));
    msync(run.start, run.size, MS_ASYNC);
    mincore(run.start, run.size, resident);
    require(resident[run.size / PAGE] == MARKER, "mincore keeps to its buffer");
    check_private_pages();
}
