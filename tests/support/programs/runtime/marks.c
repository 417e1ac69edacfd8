/* What a range of memory can be marked as: growing down, a guard, sealed and locked. */
#include "probe.h"

#define GUARD_INSTALL 102
#define GUARD_REMOVE 103
#define SYS_MSEAL 462

/* Two pages at the top of 4 MiB that are free. Returns their start. */
static char *map_growing(void) {
    char *room = map_anonymous(4 * MIB, PROT_NONE), *start = room + 4 * MIB - 2 * PAGE;
    munmap(room, 4 * MIB);
    int flags = ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN;
    CHECK_EQUAL(mmap(start, 2 * PAGE, READ_WRITE, flags, -1, 0), start);
    return start;
}

CASE(a_mapping_grows_down_when_touched_or_read_into) {
    char *start = map_growing();
    unsigned char resident;
    start[-1] = 1;
    CHECK_FAILS(mincore(start - 2 * PAGE, PAGE, &resident), ENOMEM);
    CHECK_EQUAL(pread(lettered_file("file", 1), start - MIB, 1, 0), 1);
    CHECK(start[-MIB] == 'a' && start[-1] == 1 && filled_with(start - MIB + 1, MIB - 2, 0));
}

CASE(growth_stops_short_of_a_neighbour) {
    char *start = map_growing(), *below = start - 2 * MIB;
    CHECK_EQUAL(mmap(below - PAGE, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), below - PAGE);
    CHECK_EQUAL(probe(WRITE, below + MIB), 0);
    CHECK_EQUAL(probe(WRITE, below + MIB - 1), SEGV_MAPERR);
    CHECK_EQUAL(mprotect(below - PAGE, PAGE, PROT_NONE), 0);
    CHECK_EQUAL(probe(WRITE, below), 0);
}

CASE(rights_reach_down_to_the_start_and_pass_to_new_pages) {
    char *start = map_growing();
    CHECK_EQUAL(mprotect(start + PAGE, PAGE, PROT_READ | PROT_GROWSDOWN), 0);
    CHECK_EQUAL(probe(WRITE, start), SEGV_ACCERR);
    CHECK_EQUAL(probe(READ, start - 5 * PAGE), 0);
    CHECK_EQUAL(probe(WRITE, start - 5 * PAGE), SEGV_ACCERR);
    CHECK_FAILS(mprotect(map_anonymous(PAGE, PROT_READ), PAGE, PROT_READ | PROT_GROWSDOWN), EINVAL);
    int fd = lettered_file("file", 1);
    CHECK_FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_GROWSDOWN, fd, 0), EINVAL);
}

static long kilobytes(const char *label) {
    char text[8192] = {};
    int fd = open("/proc/self/status", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && strstr(text, "\nThreads:\t1\n"));
    close(fd);
    return atol(strstr(text, label) + strlen(label));
}

CASE(the_status_counts_mapped_and_locked_memory) {
    long before = kilobytes("VmSize:");
    char *memory = map_anonymous(GIB, READ_WRITE);
    CHECK(before < MIB && kilobytes("VmSize:") - before == MIB);
    CHECK(mlock(memory + 1, 4 * PAGE) == 0 && kilobytes("VmLck:") == 20);
    CHECK_FAILS(madvise(memory, PAGE, MADV_DONTNEED), EINVAL);
    int status;
    if (fork() == 0)
        _exit(kilobytes("VmLck:") != 0);
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(munlock(memory, PAGE) == 0 && kilobytes("VmLck:") == 16);
    munmap(memory, GIB);
    CHECK(mlockall(MCL_FUTURE) == 0 && kilobytes("VmLck:") == 0);
    map_anonymous(2 * PAGE, READ_WRITE);
    CHECK_EQUAL(kilobytes("VmLck:"), 8);
    CHECK(munlockall() == 0 && kilobytes("VmLck:") == 0);
}

CASE(pages_of_shared_memory_can_be_reordered) {
    char *memory = mmap(NULL, 2 * PAGE, READ_WRITE, MAP_SHARED, lettered_file("file", 3), 0);
    CHECK_EQUAL(remap_file_pages(memory, PAGE, 0, 2, 0), 0);
    CHECK(memory[0] == 'c' && memory[PAGE] == 'b');
    CHECK_FAILS(remap_file_pages(map_anonymous(PAGE, READ_WRITE), PAGE, 0, 0, 0), EINVAL);
}

/* The cases below need Linux 6.13, natively. */
CASE(guards_fault_and_come_back_as_zeros) {
    char *memory = memset(map_anonymous(3 * PAGE, READ_WRITE), 5, 3 * PAGE);
    CHECK_EQUAL(madvise(memory + PAGE, PAGE, GUARD_INSTALL), 0);
    CHECK_EQUAL(mprotect(memory, 3 * PAGE, PROT_READ), 0);
    CHECK_EQUAL(probe(READ, memory + PAGE), SEGV_MAPERR);
    CHECK_FAILS(write(lettered_file("file", 0), memory + PAGE, 1), EFAULT);
    CHECK_EQUAL(madvise(memory, 3 * PAGE, GUARD_REMOVE), 0);
    CHECK(memory[0] == 5 && filled_with(memory + PAGE, PAGE, 0) && memory[2 * PAGE] == 5);
}

CASE(a_sealed_range_stays_as_it_is) {
    char *memory = memset(map_anonymous(3 * PAGE, READ_WRITE), 5, 3 * PAGE),
         *sealed = memory + PAGE;
    CHECK(mprotect(sealed, PAGE, PROT_READ) == 0 && syscall(SYS_MSEAL, sealed, PAGE, 0L) == 0);
    CHECK_FAILS(munmap(memory, 3 * PAGE), EPERM);
    CHECK_FAILS(mprotect(sealed, PAGE, READ_WRITE), EPERM);
    CHECK_FAILS(madvise(sealed, PAGE, MADV_DONTNEED), EPERM);
    CHECK_FAILS(mmap(sealed, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
    CHECK_FAILS(mremap(sealed, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EPERM);
    CHECK_FAILS(mremap(memory, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, sealed), EPERM);
    CHECK(filled_with(memory, 3 * PAGE, 5) && munmap(memory, PAGE) == 0);
    CHECK_FAILS(syscall(SYS_MSEAL, memory, 2 * PAGE, 0L), ENOMEM);
    execl("/proc/self/exe", "again", "guards_fault_and_come_back_as_zeros", NULL);
    CHECK(!"the exec failed");
}
