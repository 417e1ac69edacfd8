/* encrypted_hazards SCENARIO PLAIN_FOLDER, run in an encrypted folder: races, renames, mappings. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (printf("line %d: errno %d\n", __LINE__, errno), exit(1)))
#define PAGE 4096
#define LOG 50
#define LINE "SECRETLINE\n"

static const char *plain_folder;
static atomic_int stop, lines_written;

static int create(const char *path) {
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    CHECK(write(fd, "oldoldold", 9) == 9);
    return fd;
}

static int holds(const char *path, const char *expected) {
    char found[10];
    int fd = open(path, O_RDONLY);
    long size = read(fd, found, sizeof found);
    close(fd);
    return size == 9 && memcmp(found, expected, 9) == 0;
}

static char *map(int fd) {
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

static void await_child(void) {
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, NULL) == 0);
    return thread;
}

static void *log_lines(void *unused) {
    for (; !stop; lines_written++)
        CHECK(write(LOG, LINE, strlen(LINE)) == strlen(LINE));
    return unused;
}

static void log_to(int fd) {
    CHECK(dup2(fd, LOG) == LOG);
    usleep(300);
}

static long count_lines(int fd) {
    char line[sizeof LINE - 1];
    long count = 0, size;
    for (; (size = pread(fd, line, sizeof line, count * (long)sizeof line)); count++)
        CHECK(size == sizeof line && memcmp(line, LINE, sizeof line) == 0);
    return count;
}

static void rotation(void) {
    int flags = O_RDWR | O_CREAT | O_APPEND;
    int logs[] = {open("a", flags, 0644), open("b", flags, 0644),
                  openat(open(plain_folder, O_PATH), "log", flags, 0644)};
    log_to(logs[0]);
    pthread_t thread = start(log_lines);
    for (int i = 0; i < 150; i++)
        log_to(logs[i % 3]);
    stop = 1;
    pthread_join(thread, NULL);
    CHECK(count_lines(logs[0]) + count_lines(logs[1]) + count_lines(logs[2]) == lines_written);
}

static void *read_log(void *unused) {
    CHECK(read(LOG, &(char){0}, 1) == 1);
    return unused;
}

static void blocked_threads(void) {
    int ends[2], fd = create("a");
    CHECK(pipe(ends) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    log_to(ends[0]);
    pthread_t thread = start(read_log);
    usleep(50000);
    log_to(fd);
    CHECK(write(ends[1], "x", 1) == 1);
    pthread_join(thread, NULL);

    log_to(ends[1]);
    thread = start(log_lines);
    for (int seen = -1; seen != lines_written; usleep(50000))
        seen = lines_written;
    log_to(fd);
    stop = 1;
    pthread_join(thread, NULL);
    count_lines(open("a", O_RDONLY));
}

static void *close_copies(void *unused) {
    while (!stop)
        close(dup(LOG));
    return unused;
}

static void closing(void) {
    char block[PAGE] = {1};
    log_to(create("a"));
    int is_child = fork() == 0;
    pthread_t thread = start(close_copies);
    for (long i = 0; i < 20000; i++)
        CHECK(pwrite(LOG, block, PAGE, (i % 20 * 2 + is_child) * PAGE) == PAGE);
    stop = 1;
    pthread_join(thread, NULL);
    if (is_child)
        exit(0);
    await_child();
    for (long i = 0; i < 40; i++)
        CHECK(pread(LOG, block, PAGE, i * PAGE) == PAGE);
}

static void truncated_mapping(void) {
    int fd = create("a");
    char *page = map(fd);
    CHECK(truncate("a", 2) == 0 && ftruncate(fd, 9) == 0);
    page[0] = 'X';
    CHECK(munmap(page, PAGE) == 0 && holds("a", "Xl\0\0\0\0\0\0\0"));
}

static void two_mappings(void) {
    int fd = create("a");
    char *one = map(fd), *other = map(fd);
    one[0] = 'A';
    other[1] = 'B';
    CHECK(msync(one, PAGE, MS_SYNC) == 0 && other[0] == 'A');
    CHECK(munmap(other, PAGE) == 0 && munmap(one, PAGE) == 0 && holds("a", "ABdoldold"));
}

static char *map_and_close(const char *path) {
    int fd = create(path);
    char *page = map(fd);
    close(fd);
    return page;
}

static void moved_mapping(void) {
    char *moved = map_and_close("a"), *removed = map_and_close("b"), *replaced = map_and_close("c");
    if (fork() == 0)
        exit(rename("a", "moved"));
    await_child();
    CHECK(msync(moved, PAGE, MS_SYNC) == 0);
    CHECK(unlink("b") == 0 && create("d") >= 0 && rename("d", "c") == 0);
    moved[0] = removed[0] = replaced[0] = 'X';
    CHECK(msync(removed, PAGE, MS_SYNC) == 0 && msync(replaced, PAGE, MS_SYNC) == 0);
    CHECK(msync(moved, PAGE, MS_SYNC) == 0 && holds("moved", "Xldoldold"));
    CHECK(holds("c", "oldoldold"));
}

/* Many file systems give the new file the old one's inode number. */
static void recreated_file(void) {
    char *page = map_and_close("a");
    if (fork() == 0)
        exit(unlink("a") || create("a") < 0);
    await_child();
    page[0] = 'X';
    CHECK(msync(page, PAGE, MS_SYNC) == 0 && holds("a", "oldoldold"));
}

static void mapping_guard(void) {
    int fd = create("a");
    CHECK(map(fd) != MAP_FAILED && close(open("a", O_RDONLY)) == 0);
    if (fork() == 0)
        exit(map(fd) != MAP_FAILED || errno != EBUSY);
    await_child();
}

static void stale_name(void) {
    log_to(create("a"));
    CHECK(holds("/dev/fd/50", "oldoldold") && rename("a", "b") == 0 && create("a") >= 0);
    CHECK(open("/dev/fd/50", O_WRONLY | O_TRUNC) < 0 && errno == ENOENT);
    CHECK(holds("a", "oldoldold") && holds("b", "oldoldold"));
}

static void splice_from_pipe(void) {
    int ends[2];
    char kept[8];
    CHECK(pipe(ends) == 0 && write(ends[1], "data", 4) == 4);
    CHECK(splice(ends[0], NULL, create("a"), NULL, 4, 0) < 0 && errno == EINVAL);
    CHECK(read(ends[0], kept, sizeof kept) == 4);
}

static void *map_and_replace(void *unused) {
    static atomic_int thread_count;
    char name[] = {'a' + thread_count++, 0}, draft[] = {name[0], '~', 0}, content[10];
    for (int round = 0; round < 100; round++) {
        char *page = map_and_close(draft);
        sprintf(content, "%s%08d", name, round);
        memcpy(page, content, 9);
        CHECK(rename(draft, name) == 0 && msync(page, PAGE, MS_SYNC) == 0);
        CHECK(munmap(page, PAGE) == 0 && holds(name, content));
    }
    return unused;
}

/* The host gives each new file the number of one that another thread has just replaced. */
static void mapping_threads(void) {
    pthread_t threads[] = {start(map_and_replace), start(map_and_replace), start(map_and_replace)};
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static int sync_read_only(int fd) {
    return fd < 0 || fsync(open("a", O_RDONLY));
}

static void synced_stores(void) {
    int (*const syncs[])(int) = {fsync, fdatasync, syncfs, sync_read_only};
    for (int i = 0; i < 4; i++) {
        int fd = create("a");
        if (fork() == 0) {
            map(fd)[0] = 'X';
            CHECK(syncs[i](fd) == 0);
            raise(SIGKILL);
        }
        CHECK(wait(NULL) > 0 && holds("a", "Xldoldold"));
    }
}

/* The file holds 'n' as far as the write said, and 'o' from there to its old end. */
static void overwrite_in_part(int fd, long old_size, long size) {
    static char bytes[300000];
    long written = pwrite(fd, memset(bytes, 'n', size), size, 0);
    CHECK(pread(fd, bytes, old_size, 0) == old_size);
    for (long i = 0; i < old_size; i++)
        CHECK(bytes[i] == (i < written ? 'n' : 'o'));
}

static int create_filled(const char *path, long size) {
    static char bytes[100000];
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    CHECK(write(fd, memset(bytes, 'o', size), size) == size && fsync(fd) == 0);
    return fd;
}

static void file_size_limits(void) {
    signal(SIGXFSZ, SIG_IGN);
    for (long limit = 512; limit < 180000; limit += 3584) {
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
        int fd = create_filled("a", 65536);
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, RLIM_INFINITY}) == 0);
        overwrite_in_part(fd, 65536, 65536);
        CHECK(close(fd) == 0);
    }
}

/* In a small file system of its own. */
static void full_disk(void) {
    static char block[PAGE];
    int fd = create_filled("a", 100000), filler = create("filler");
    while (write(filler, block, PAGE) > 0) {
    }
    CHECK(errno == ENOSPC);
    overwrite_in_part(fd, 100000, 300000);
    CHECK(ftruncate(filler, 0) == 0 && pwrite(fd, block, PAGE, 0) == PAGE);
}

#define SCENARIO(name) (strcmp(arguments[1], #name) == 0 && (name(), 1))

int main(int count, char **arguments) {
    plain_folder = arguments[count - 1];
    return !(SCENARIO(rotation) || SCENARIO(blocked_threads) || SCENARIO(closing) ||
             SCENARIO(truncated_mapping) || SCENARIO(two_mappings) || SCENARIO(moved_mapping) ||
             SCENARIO(recreated_file) || SCENARIO(mapping_guard) || SCENARIO(stale_name) ||
             SCENARIO(splice_from_pipe) || SCENARIO(mapping_threads) || SCENARIO(synced_stores) ||
             SCENARIO(file_size_limits) || SCENARIO(full_disk));
}
