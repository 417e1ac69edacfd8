/* encrypted_sharing SCENARIO, run in the folder under test: one file, mapped here and used by other
 * processes and threads too. It prints what it finds. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define PAGES 64
#define READ_WRITE (PROT_READ | PROT_WRITE)

static int fd;
static atomic_int stop;
static char *volatile mapped;

static char *map(int pages) {
    return mmap(NULL, pages * PAGE, READ_WRITE, MAP_SHARED, fd, 0);
}

static void show(void) {
    char text[5] = "";
    pread(fd, text, 4, 0);
    puts(text);
}

static void count_spoiled_pages(void) {
    int count = 0;
    for (char byte, page = 0; page < PAGES; page++)
        count += pread(fd, &byte, 1, page * PAGE + 100) != 1 || byte != '.';
    printf("%d pages spoiled\n", count);
}

/* In a process that has no mapping. */
static void spawn(char *task, char *text) {
    pid_t child;
    posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"other", task, text, NULL}, NULL);
    waitpid(child, NULL, 0);
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    return thread;
}

static void finish(pthread_t thread) {
    stop = 1;
    pthread_join(thread, NULL);
}

static void *write_second_page(void *unused) {
    for (char byte = 0; !stop; byte++)
        pwrite(fd, &byte, 1, PAGE);
    return unused;
}

static void *store_to_last_page(void *unused) {
    volatile char *page = mapped + (PAGES - 1) * PAGE;
    for (char byte = 0; !stop; byte++)
        page[0] = page[100] == '.' ? byte : (abort(), 0);
    return unused;
}

static void idle_mapping(void) {
    mapped = map(2);
    spawn("put", "AAAA");
    fstat(fd, &(struct stat){});
    spawn("put", "BBBB");
    munmap(mapped, 2 * PAGE);
    show();
}

static void spawned_reader(void) {
    map(1)[0] = 'X';
    spawn("show", NULL);
}

static void store_then_grow(void) {
    mapped = map(1);
    mapped[0] = 'X';
    munmap(mremap(mapped, PAGE, PAGES * PAGE, MREMAP_MAYMOVE), PAGES * PAGE);
    show();
}

static void grow_under_writes(void) {
    pthread_t writer = start(write_second_page);
    for (int round = 0; round < 300; round++)
        munmap(mremap(map(1), PAGE, 2 * PAGE, MREMAP_MAYMOVE), 2 * PAGE);
    finish(writer);
    count_spoiled_pages();
}

static void replace_in_use(void) {
    map(1);
    mapped = map(PAGES);
    pthread_t user = start(store_to_last_page);
    for (int round = 0; round < 50; round++)
        mmap(mapped, PAGES * PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, 0);
    finish(user);
    count_spoiled_pages();
}

static void refused_replacement(void) {
    mapped = map(1);
    mmap(mapped, PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED | MAP_FIXED_NOREPLACE, -1, 0);
    mapped[0] = 'X';
    msync(mapped, PAGE, MS_SYNC);
    show();
}

static void close_gives_up_lock(void) {
    int ends[2];
    pipe(ends);
    if (fork() == 0) {
        read(ends[0], &(char){0}, 1);
        lockf(fd, F_LOCK, 0);
        show();
        exit(0);
    }
    mapped = map(1);
    lockf(fd, F_LOCK, 0);
    mapped[0] = 'X';
    write(ends[1], "", 1);
    close(fd);
    wait(NULL);
}

static void truncate_keeps_lock(void) {
    lockf(fd, F_LOCK, 0);
    printf("truncate %d\n", truncate("file", 3));
    spawn("try", NULL);
    show();
}

static void no_false_deadlock(void) {
    pid_t child = fork();
    pthread_t writer = child ? start(write_second_page) : 0;
    int refusals = 0;
    for (int round = 0; round < 2000; round++) {
        refusals += lockf(fd, F_LOCK, 1) < 0;
        if (!child)
            pwrite(fd, "x", 1, 0);
        lockf(fd, F_ULOCK, 1);
    }
    if (child) {
        wait(NULL);
        finish(writer);
    }
    printf("%d refusals\n", refusals);
}

static void both_store(void) {
    mapped = map(1);
    if (fork() == 0) {
        mapped[0] = 'C';
        exit(0);
    }
    wait(NULL);
    mapped[1] = 'P';
    munmap(mapped, PAGE);
    show();
}

static void fill(void) {
    static char dots[PAGES * PAGE];
    pwrite(fd, memset(dots, '.', sizeof dots), sizeof dots, 0);
}

#define IS(name) (strcmp(arguments[1], name) == 0)
#define SCENARIO(name) (IS(#name) && (fill(), name(), 1))

int main(int count, char **arguments) {
    setbuf(stdout, NULL);
    fd = open("file", O_RDWR | O_CREAT, 0600);
    if (IS("fill"))
        return fill(), 0;
    if (IS("put"))
        return pwrite(fd, arguments[count - 1], 4, 0) != 4 || fsync(fd);
    if (IS("show"))
        return show(), 0;
    if (IS("try"))
        return printf("lock %d\n", lockf(fd, F_TLOCK, 0)), 0;
    if (IS("grow"))
        return printf("%d\n", ((char *)mremap(map(1), PAGE, PAGES * PAGE,
                                              MREMAP_MAYMOVE))[PAGES * PAGE - 1]),
               0;
    return !(SCENARIO(idle_mapping) || SCENARIO(spawned_reader) || SCENARIO(store_then_grow) ||
             SCENARIO(grow_under_writes) || SCENARIO(replace_in_use) ||
             SCENARIO(refused_replacement) || SCENARIO(close_gives_up_lock) ||
             SCENARIO(truncate_keeps_lock) || SCENARIO(no_false_deadlock) || SCENARIO(both_store));
}
