/* Works in a directory that `sgxrewrite encrypt` wrote, or that `decrypt` will read.
 * Arguments: the secret's file, or - for a native run; the directory; then the stages to run. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE 4096L
#define CHECK(call)                                                                                \
    ({                                                                                             \
        long result = (long)(call);                                                                \
        if (result == -1) {                                                                        \
            err(1, "line %d: %s", __LINE__, #call);                                                \
        }                                                                                          \
        result;                                                                                    \
    })

/* The first blocks of the roots of levels 1, 2 and 3, and of a second node under each. */
static const long edges[] = {128, 256, 128 * 128, 2 * 128 * 128, 128 * 128 * 128};
#define EDGE_COUNT (sizeof edges / sizeof *edges)

static unsigned char buffer[600 * PAGE];

static void put(int fd, long offset, long size) {
    for (long at = 0; at < size; at++) {
        buffer[at] = random();
    }
    if (CHECK(pwrite(fd, buffer, size, offset)) != size) {
        errx(1, "short write");
    }
}

static int opened(const char *path) {
    return CHECK(open(path, O_RDWR | O_CREAT, 0640));
}

static void make(const char *path, long size) {
    int fd = opened(path);
    put(fd, 0, size);
    CHECK(close(fd));
}

/* Overwrites, appends, cuts and holes, with syncs between, so that pages take all their places. */
static void churn(int fd, int count) {
    while (count--) {
        long offset = random() % (400 * PAGE), size = 1 + random() % (5 * PAGE);
        switch (random() % 16) {
        case 0:
            CHECK(fsync(fd));
            break;
        case 1:
            CHECK(ftruncate(fd, 200 * PAGE + offset));
            break;
        case 2:
            CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, 9 * size));
            break;
        default:
            put(fd, offset, size);
        }
    }
}

static void put_across_edges(const char *path) {
    int fd = opened(path);
    for (size_t each = 0; each < EDGE_COUNT; each++) {
        put(fd, edges[each] * PAGE - 100, 200);
    }
    CHECK(close(fd));
}

static void link_many(const char *path, const char *prefix) {
    for (int number = 0; number < 20; number++) {
        char name[64];
        snprintf(name, sizeof name, "%s-%d", prefix, number);
        CHECK(link(path, name));
    }
}

static void create(void) {
    CHECK(mkdir("first", 0750));
    CHECK(mkdir("first/inner", 0755));
    CHECK(mkdir("first/inner/empty", 0700));
    CHECK(mkdir("second", 0755));
    make("first/inner/odd\n\xff", 10);
    make("nothing", 0);
    make("once", 300 * PAGE + 1);
    make("churned", 3);
    int fd = opened("churned");
    churn(fd, 400);
    CHECK(close(fd));
    put_across_edges("far");
    put_across_edges("far");

    fd = opened("once");
    char *mapped = (char *)CHECK(mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    strcpy(mapped + PAGE - 3, "through a mapping");
    CHECK(munmap(mapped, 3 * PAGE));
    CHECK(close(fd));

    make("draft", 5000);
    make("second/final", 1);
    CHECK(rename("draft", "second/final"));
    link_many("second/final", "first/name");
    CHECK(unlink("first/name-3"));
    CHECK(rename("first/name-19", "second/last"));
    CHECK(symlink("../once", "first/link"));
    CHECK(rename("first/inner", "second/inner"));
    CHECK(renameat2(AT_FDCWD, "first", AT_FDCWD, "second", RENAME_EXCHANGE));

    char path[64];
    fd = CHECK(open(".", O_TMPFILE | O_RDWR, 0600));
    put(fd, 0, 100);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CHECK(linkat(AT_FDCWD, path, AT_FDCWD, "was-nameless", AT_SYMLINK_FOLLOW));
    CHECK(close(fd));
}

static void create_large(void) {
    int fd = opened("large");
    put(fd, 0, sizeof buffer);
    for (long at = sizeof buffer; at < 66L << 20; at += sizeof buffer) {
        memcpy(buffer, &at, sizeof at);
        CHECK(pwrite(fd, buffer, sizeof buffer, at));
    }
    CHECK(fsync(fd));
    put(fd, (64L << 20) - PAGE, 3 * PAGE);
    CHECK(close(fd));
}

static void create_synced(void) {
    int fd = opened("synced-before");
    churn(fd, 100);
    CHECK(close(fd));
}

static void die_while_writing(void) {
    int synced = opened("synced-before");
    for (long block = 0; block < 300; block += 7) {
        put(synced, block * PAGE, 100);
    }
    put(opened("never-synced"), 0, 200 * PAGE);
    raise(SIGKILL);
}

/* Changes each kind of thing in the tests' varied tree. */
static void change(void) {
    const char *files[] = {"size-0", "size-1", "size-524288", "only-a-hole", "across-nodes"};
    for (size_t each = 0; each < sizeof files / sizeof *files; each++) {
        int fd = opened(files[each]);
        churn(fd, 40);
        CHECK(close(fd));
    }
    put_across_edges("sparse");
    CHECK(rename("a", "renamed"));
    CHECK(rename("name-8", "renamed/moved-name"));
    CHECK(unlink("name-6"));
    CHECK(link("name-0", "one-more-name"));
    link_many("zeros", "renamed/zeros");
    CHECK(rename("renamed/up", "up"));
    CHECK(unlink("dangling"));
    CHECK(chmod("renamed/b", 0755));
    CHECK(rmdir("renamed/b/empty"));
    make("renamed/b/new", 5000);
}

/* These were one file, before a backup that kept no hard links. */
static void change_twins(void) {
    int fds[] = {opened("size-4097"), opened("twin")};
    char *mapped[2];
    for (int each = 0; each < 2; each++) {
        mapped[each] = (char *)CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fds[each], 0));
    }
    for (int turn = 0; turn < 5; turn++) {
        mapped[turn % 2][turn] = 'a' + turn;
        put(fds[turn % 2], 100 * (turn + 1), 10);
        CHECK(fsync(fds[turn % 2]));
    }
}

/* For files of format 1: one is renewed, one renamed, and one only moves with its directory. */
static void renew(void) {
    int fd = opened("old/changed");
    churn(fd, 40);
    CHECK(close(fd));
    CHECK(rename("old/renamed", "has-a-new-name"));
    CHECK(rename("old", "older"));
}

static uint64_t hash_range(uint64_t hash, int fd, long offset, long size) {
    long count = CHECK(pread(fd, buffer, size, offset));
    for (long at = 0; at < count; at++) {
        hash = hash * 1099511628211 + buffer[at];
    }
    return hash;
}

static void list(void) {
    struct dirent **entries;
    int count = CHECK(scandir(".", &entries, NULL, alphasort));
    for (int each = 0; each < count; each++) {
        const char *name = entries[each]->d_name;
        struct stat status;
        if (!strcmp(name, ".") || !strcmp(name, "..")) {
            continue;
        }
        CHECK(lstat(name, &status));
        printf("%s: mode %o, %ld names\n", name, status.st_mode, (long)status.st_nlink);
        if (S_ISDIR(status.st_mode)) {
            CHECK(chdir(name));
            list();
            CHECK(chdir(".."));
        } else if (S_ISLNK(status.st_mode)) {
            printf("-> %.*s\n", (int)CHECK(readlink(name, (char *)buffer, PAGE)), buffer);
        } else {
            int fd = CHECK(open(name, O_RDONLY));
            uint64_t hash = hash_range(0, fd, 0, sizeof buffer);
            for (size_t edge = 0; edge < EDGE_COUNT; edge++) {
                hash = hash_range(hash, fd, (edges[edge] - 2) * PAGE, 4 * PAGE);
            }
            printf("%ld bytes, hash %lx\n", status.st_size, hash);
            CHECK(close(fd));
        }
    }
}

static const struct {
    const char *name;
    void (*run)(void);
} stages[] = {{"create", create},        {"large", create_large}, {"die", die_while_writing},
              {"change", change},        {"renew", renew},        {"twins", change_twins},
              {"synced", create_synced}, {"list", list}};

int main(int count, char **arguments) {
    if (strcmp(arguments[1], "-")) {
        CHECK(read(CHECK(open(arguments[1], O_RDONLY)), buffer, 16));
        int key = CHECK(open("/dev/attestation/keys/owner", O_WRONLY));
        CHECK(write(key, buffer, 16));
        CHECK(close(key));
    }
    CHECK(chdir(arguments[2]));
    for (int word = 3; word < count; word++) {
        size_t each = 0;
        while (strcmp(stages[each].name, arguments[word])) {
            each++;
        }
        stages[each].run();
    }
    return 0;
}
