/* What allocators and databases ask of the address space. */
#include "probe.h"

#include <spawn.h>
#include <sys/personality.h>
#include <sys/resource.h>

#define TIB (1L << 40)

static void use_both_ends(char *memory, long size) {
    CHECK_EQUAL(mprotect(memory, MIB, READ_WRITE), 0);
    CHECK_EQUAL(mprotect(memory + size - MIB, MIB, READ_WRITE), 0);
    memory[0] = memory[size - 1] = 1;
}

CASE(the_free_room_is_in_one_piece) {
    char *memory = map_anonymous(48 * TIB, PROT_NONE);
    use_both_ends(memory, 48 * TIB);
    CHECK_EQUAL(munmap(memory, 48 * TIB), 0);
}

CASE(scattered_mappings_leave_the_room_whole) {
    char *vast[5];
    for (int i = 0; i < 5; i++)
        vast[i] = map_anonymous(8 * TIB, PROT_NONE);
    for (int i = 0; i < 5; i++)
        CHECK_EQUAL(munmap(vast[i], 8 * TIB), 0);
    for (int i = 0; i < 1100; i++) {
        map_anonymous(GIB, PROT_NONE);
        CHECK(mmap(NULL, 8 * MIB, PROT_NONE, ANONYMOUS | MAP_STACK, -1, 0) != MAP_FAILED);
    }
    the_free_room_is_in_one_piece();
}

static void replace_blocks_and_stacks(int rounds) {
    static struct {
        char *start;
        long size;
    } live[16];
    while (rounds--) {
        int i = random() % 16, flags = ANONYMOUS | (i % 2 ? MAP_STACK : 0);
        CHECK(!live[i].start || munmap(live[i].start, live[i].size) == 0);
        live[i].size = (32 + random() % 1000) * PAGE;
        live[i].start = mmap(NULL, live[i].size, READ_WRITE, flags, -1, 0);
        live[i].start[live[i].size - 1] = 1;
    }
}

CASE(mapping_and_unmapping_cost_nothing_in_the_long_run) {
    replace_blocks_and_stacks(700);
    long before = resident_size();
    replace_blocks_and_stacks(700);
    CHECK(resident_size() - before < 2048);
}

CASE(vast_reservations_pass_to_a_child) {
    char *memory = NULL;
    for (int i = 0; i < 5; i++)
        use_both_ends(memory = map_anonymous(8 * TIB, PROT_NONE), 8 * TIB);
    int status;
    if (fork() == 0)
        _exit(memory[0] + memory[8 * TIB - 1]);
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 2);
}

CASE(free_hints_are_honoured) {
    for (long hint = TIB / 2; hint < 40 * TIB; hint += 3 * TIB + GIB) {
        char *memory = mmap((void *)hint, GIB, PROT_NONE, ANONYMOUS, -1, 0);
        CHECK_EQUAL(memory, hint);
        use_both_ends(memory, GIB);
    }
}

static char *map_at_random(long size, int rights, char **hint) {
    *hint = (char *)(TIB + random() % (40 * 1024) * GIB + random() % 1024 * MIB);
    return mmap(*hint, size, rights, ANONYMOUS, -1, 0);
}

/* As V8 does for each block of its heap. */
static void use_scattered_blocks(int count) {
    for (char *hint, *block; count--; munmap(block, PAGE))
        *(block = map_at_random(PAGE, READ_WRITE, &hint)) = 1;
}

CASE(scattered_hints_cost_nothing_in_the_long_run) {
    use_scattered_blocks(1000);
    long before = resident_size();
    use_scattered_blocks(1500);
    CHECK(resident_size() - before < 1024);

    /* As tcmalloc does, which can use no other place. */
    char *hint, *memory;
    for (int tries = 0; (memory = map_at_random(GIB, PROT_NONE, &hint)) != hint; tries++)
        CHECK(tries < 3 && munmap(memory, GIB) == 0);
    CHECK_EQUAL(mmap(hint + GIB, GIB, PROT_NONE, ANONYMOUS, -1, 0), hint + GIB);
    use_both_ends(hint, 2 * GIB);
    CHECK_EQUAL(munmap(hint, 2 * GIB), 0);
    CHECK_EQUAL(mmap(hint, PAGE, READ_WRITE, ANONYMOUS, -1, 0), hint);
}

/* The loader changes both for the moment of its own exec. */
CASE(print_the_layout_settings) {
    struct rlimit stack;
    CHECK_EQUAL(getrlimit(RLIMIT_STACK, &stack), 0);
    printf("%lx %lx %x\n", stack.rlim_cur, stack.rlim_max, personality(0xffffffff));
    for (char **variable = environ; *variable; variable++)
        CHECK(!strstr(*variable, "LAYOUT"));
}

CASE(a_spawned_child_keeps_the_layout_settings) {
    char *arguments[] = {"child", "print_the_layout_settings", NULL};
    int child, status;
    CHECK_EQUAL(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
    CHECK(wait(&status) == child && status == 0);
    print_the_layout_settings();
}
