/* Private mappings of files. Shared ones are in shared_memory.c. */
#include "probe.h"

CASE(a_mapping_shows_the_file_from_its_offset) {
    int fd = lettered_file("file", 4);
    char *memory = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, fd, PAGE);
    CHECK_EQUAL(lseek(fd, 0, SEEK_CUR), 4 * PAGE);
    close(fd);
    unlink("file");
    CHECK(filled_with(memory, PAGE, 'b') && filled_with(memory + PAGE, PAGE, 'c'));
    CHECK_EQUAL(probe(WRITE, memory), SEGV_ACCERR);
}

CASE(private_writes_never_reach_the_file) {
    lettered_file("file", 1);
    int fd = open("file", O_RDONLY);
    char *memory = mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
    char first;
    memory[0] = 'x';
    CHECK_EQUAL(msync(memory, PAGE, MS_SYNC), 0);
    munmap(memory, PAGE);
    CHECK(read(fd, &first, 1) == 1 && first == 'a');
}

CASE(the_last_page_ends_in_zeros) {
    int fd = lettered_file("file", 1);
    CHECK_EQUAL(ftruncate(fd, 100), 0);
    char *memory = mmap(NULL, 100, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(filled_with(memory, 100, 'a') && filled_with(memory + 100, PAGE - 100, 0));
}

CASE(pages_past_the_end_give_a_bus_error) {
    char *memory = mmap(NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE, lettered_file("file", 1), 0);
    CHECK_EQUAL(probe(READ, memory + PAGE + 5), BUS_ADRERR);
    CHECK_EQUAL(last_fault.si_signo, SIGBUS);
}

CASE(a_mapping_without_rights_gains_them_later) {
    char *memory = mmap(NULL, 2 * PAGE, PROT_NONE, MAP_PRIVATE, lettered_file("file", 2), 0);
    CHECK_EQUAL(probe(READ, memory), SEGV_ACCERR);
    CHECK_EQUAL(mprotect(memory + PAGE, PAGE, READ_WRITE), 0);
    CHECK(filled_with(memory + PAGE, PAGE, 'b'));
}

CASE(discarding_unchanged_pages_keeps_the_contents) {
    char *memory = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, lettered_file("file", 1), 0);
    CHECK_EQUAL(memory[0], 'a');
    CHECK_EQUAL(madvise(memory, PAGE, MADV_DONTNEED), 0);
    CHECK(filled_with(memory, PAGE, 'a'));
}

CASE(mapping_keeps_the_programs_locks) {
    int fd = lettered_file("file", 1);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK_EQUAL(fcntl(fd, F_SETLK, &lock), 0);
    munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), PAGE);
    CHECK_EQUAL(fcntl(open("file", O_RDWR), F_OFD_GETLK, &lock), 0);
    CHECK_EQUAL(lock.l_type, F_WRLCK);
}

CASE(only_touched_pages_are_loaded) {
    int fd = lettered_file("file", 1);
    CHECK_EQUAL(pwrite(fd, "z", 1, 512 * MIB - 1), 1);
    long before = resident_size();
    char *memory = mmap(NULL, 512 * MIB, READ_WRITE, MAP_PRIVATE, fd, 0);
    close(fd);
    unlink("file");
    CHECK(memory[0] == 'a' && memory[300 * MIB] == 0 && memory[512 * MIB - 1] == 'z');
    CHECK(resident_size() - before < 16 * 1024);
}

/* Each page holds its number. Large enough not to be loaded at once. */
static int numbered_file(long pages) {
    int fd = open("file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (long page = 0; page < pages; page++)
        CHECK_EQUAL(pwrite(fd, &page, sizeof page, page * PAGE), sizeof page);
    return fd;
}

static long number_at(const char *memory, long page) {
    return *(const volatile long *)(memory + page * PAGE);
}

CASE(loading_after_a_close_keeps_the_programs_locks) {
    int fd = numbered_file(500), other = dup(fd);
    char *memory = mmap(NULL, 500 * PAGE, PROT_READ, MAP_PRIVATE, other, 0);
    close(other);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK_EQUAL(fcntl(fd, F_SETLK, &lock), 0);
    CHECK_EQUAL(number_at(memory, 400), 400);
    munmap(memory, 500 * PAGE);
    CHECK(fcntl(open("file", O_RDWR), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_WRLCK);
}

CASE(untouched_pages_serve_as_buffers_up_to_the_end_of_the_file) {
    int fd = numbered_file(500), copy = open("copy", O_RDWR | O_CREAT, 0600);
    char *memory = mmap(NULL, 900 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
    CHECK_EQUAL(write(copy, memory + 100 * PAGE, 600 * PAGE), 400 * PAGE);
    CHECK_FAILS(write(copy, memory + 500 * PAGE, 1), EFAULT);
    CHECK_EQUAL(pread(copy, memory, 8, 399 * PAGE), 8);
    CHECK(number_at(memory, 0) == 499 && number_at(memory, 1) == 1);
}

CASE(untouched_pages_follow_the_files_size) {
    int fd = numbered_file(500);
    char *memory = mmap(NULL, 900 * PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK_EQUAL(probe(READ, memory + 800 * PAGE), BUS_ADRERR);
    CHECK_EQUAL(pwrite(fd, "x", 1, 800 * PAGE), 1);
    CHECK_EQUAL(memory[800 * PAGE], 'x');
    CHECK_EQUAL(ftruncate(fd, 100 * PAGE), 0);
    CHECK_EQUAL(probe(READ, memory + 100 * PAGE), BUS_ADRERR);
    CHECK_EQUAL(number_at(memory, 99), 99);
}

CASE(a_truncation_takes_written_pages_too) {
    int fd = memfd_create("file", 0), other = lettered_file("other", 4);
    CHECK_EQUAL(ftruncate(fd, 4 * PAGE), 0);
    char *memory = mmap(NULL, 3 * PAGE, READ_WRITE, MAP_PRIVATE, fd, PAGE);
    char *unrelated = mmap(NULL, 4 * PAGE, READ_WRITE, MAP_PRIVATE, other, 0);
    memset(memory, 'x', 3 * PAGE);
    memset(unrelated, 'x', 4 * PAGE);
    CHECK_EQUAL(ftruncate(dup(fd), PAGE + 1), 0);
    CHECK_EQUAL(probe(READ, memory + PAGE), BUS_ADRERR);
    CHECK_EQUAL(ftruncate(fd, 1L << 40), 0);
    CHECK(filled_with(memory, PAGE, 'x') && filled_with(memory + PAGE, 2 * PAGE, 0));
    CHECK(filled_with(unrelated, 4 * PAGE, 'x'));
}

CASE(populating_for_writes_takes_a_snapshot) {
    int fd = numbered_file(100);
    char *populated = mmap(NULL, 200 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    char *locked = mmap(NULL, 100 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_LOCKED, fd, 0);
    char *advised = mmap(NULL, 200 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
    CHECK_EQUAL(madvise(advised, 100 * PAGE, MADV_POPULATE_WRITE), 0);
    CHECK_EQUAL(pwrite(fd, "x", 1, 90 * PAGE), 1);
    CHECK(number_at(populated, 90) == 90 && number_at(locked, 90) == 90);
    CHECK_EQUAL(number_at(advised, 90), 90);
    CHECK_FAILS(madvise(advised, 101 * PAGE, MADV_POPULATE_READ), EFAULT);
}

CASE(discarding_changed_pages_brings_back_the_file) {
    char *memory = mmap(NULL, 2 * PAGE, READ_WRITE, MAP_PRIVATE, lettered_file("file", 2), 0);
    memory[0] = memory[PAGE] = 'x';
    CHECK_EQUAL(madvise(memory, PAGE, MADV_DONTNEED), 0);
    CHECK(memory[0] == 'a' && memory[PAGE] == 'x');
}

CASE(parts_of_a_mapping_grow_and_move) {
    int fd = numbered_file(900);
    char *memory = mmap(NULL, 300 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 10 * PAGE);
    close(fd);
    memory[200 * PAGE + 8] = 'x';
    munmap(memory, 100 * PAGE);
    char *moved = mremap(memory + 200 * PAGE, 50 * PAGE, 600 * PAGE, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[8] == 'x' && number_at(moved, 599) == 809);
    munmap(moved, 600 * PAGE);
    CHECK(number_at(memory, 100) == 110 && number_at(memory, 299) == 309);
}

CASE(a_child_loads_what_its_parent_has_not_touched) {
    int fd = numbered_file(900), status;
    char *memory = mmap(NULL, 900 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0);
    char *omitted = mmap(NULL, 900 * PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK_EQUAL(madvise(omitted, 900 * PAGE, MADV_DONTFORK), 0);
    close(fd);
    memory[8] = 'x';
    if (fork() == 0) {
        CHECK(memory[8] == 'x' && number_at(memory, 800) == 800);
        CHECK_EQUAL(probe(READ, omitted), SEGV_MAPERR);
        _exit(munmap(memory, 900 * PAGE));
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(number_at(memory, 700) == 700 && number_at(omitted, 700) == 700);
}

static void *read_every_number(void *memory) {
    for (long page = 0; page < 3000; page++)
        CHECK_EQUAL(number_at(memory, page), page);
    return NULL;
}

CASE(threads_load_the_same_pages) {
    char *memory = mmap(NULL, 3000 * PAGE, PROT_READ, MAP_PRIVATE, numbered_file(3000), 0);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, read_every_number, memory), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

/* A file cannot be leased while a mapping holds it open. */
CASE(the_last_munmap_lets_go_of_the_file) {
    int fd = numbered_file(100);
    for (int round = 0; round < 2; round++) {
        char *memory = mmap(NULL, 100 * PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
        close(fd);
        fd = open("file", O_RDONLY);
        munmap(memory + 50 * PAGE, PAGE);
        CHECK_FAILS(fcntl(fd, F_SETLEASE, F_WRLCK), EAGAIN);
        munmap(memory, 100 * PAGE);
        CHECK_EQUAL(fcntl(fd, F_SETLEASE, F_WRLCK), 0);
        CHECK_EQUAL(fcntl(fd, F_SETLEASE, F_UNLCK), 0);
    }
}

CASE(dev_zero_maps_as_zeros) {
    char *memory = mmap(NULL, MIB, READ_WRITE, MAP_PRIVATE, open("/dev/zero", O_RDWR), 0);
    CHECK(memory != MAP_FAILED && filled_with(memory, MIB, 0));
}

CASE(unsuitable_descriptors_are_refused) {
    int ends[2], fd = lettered_file("file", 1);
    CHECK_EQUAL(pipe(ends), 0);
    CHECK_FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    CHECK_FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(".", O_RDONLY), 0), ENODEV);
    CHECK_FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("file", O_WRONLY), 0), EACCES);
    CHECK_FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, open("file", O_RDONLY), 0), EACCES);
    CHECK_FAILS(syscall(SYS_mmap, NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 1L), EINVAL);
}
