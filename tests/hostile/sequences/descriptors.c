/* Which descriptors are open, and on what. As many programs do, this takes close and a redirection
 * to a secret file for granted. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sequence.h"

#define CAPACITY 64 /* above the length of any sequence */
#define TRUSTED_PATH "trusted"
#define TRUSTED_TEXT "the true bytes\n"

static struct description descriptions[CAPACITY];
static struct descriptor open_ones[CAPACITY];
static int closed_ones[CAPACITY];
static size_t description_count, open_count, closed_count;

static struct descriptor *find_open(int fd) {
    for (size_t i = 0; i < open_count; i++)
        if (open_ones[i].fd == fd)
            return &open_ones[i];
    return NULL;
}

static void note_closed(int fd) {
    struct descriptor *found = find_open(fd);
    if (!found)
        return;
    found->file->references--;
    *found = open_ones[--open_count];
    closed_ones[closed_count++] = fd;
}

static void note_descriptor(int fd, struct description *file) {
    require(fd != STDIN_FILENO && fd != STDERR_FILENO && !find_open(fd),
            "a new descriptor is not an open one");
    file->references++;
    open_ones[open_count++] = (struct descriptor){fd, file};
}

void note_opened(int fd, enum kind kind, int name) {
    if (fd < 0)
        return;
    descriptions[description_count] = (struct description){kind, 0, name};
    note_descriptor(fd, &descriptions[description_count++]);
}

struct descriptor pick_descriptor(unsigned kinds) {
    struct descriptor chosen = {-1, NULL};
    for (size_t i = 0, seen = 0; i < open_count; i++)
        if (KIND(open_ones[i].file->kind) & kinds && one_in(&dice, ++seen))
            chosen = open_ones[i];
    return chosen;
}

void begin_descriptors(void) {
    static struct description output = {PLAIN, 1, 0};
    open_ones[open_count++] = (struct descriptor){STDOUT_FILENO, &output};
}

void open_plain(void) {
    note_opened(open(PLAIN_PATH, O_RDWR | O_CREAT, 0600), PLAIN, 0);
}

void use_plain(void) {
    char text[] = "plain";
    int fd = pick_descriptor(KIND(PLAIN)).fd;
    one_in(&dice, 2) ? pwrite(fd, text, sizeof text, 0) : pread(fd, text, sizeof text, 0);
}

void open_trusted(void) {
    int fd = open(TRUSTED_PATH, O_RDONLY);
    require(fd >= 0, "a trusted file opens");
    note_opened(fd, TRUSTED, 0);
}

void read_trusted(void) {
    struct descriptor chosen = pick_descriptor(KIND(TRUSTED));
    if (!chosen.file)
        return;
    char text[2 * sizeof TRUSTED_TEXT] = {};
    struct stat status;
    long size = strlen(TRUSTED_TEXT);
    const char *mapped = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, chosen.fd, 0);
    require(pread(chosen.fd, text, sizeof text, 0) == size && !strcmp(text, TRUSTED_TEXT) &&
                fstat(chosen.fd, &status) == 0 && status.st_size == size && mapped != MAP_FAILED &&
                !strcmp(mapped, TRUSTED_TEXT),
            "a trusted file has its true bytes");
}

static void close_number(int fd) {
    one_in(&dice, 4) ? close_range(fd, fd, 0) : close(fd);
    note_closed(fd);
}

void close_one(void) {
    struct descriptor chosen = pick_descriptor(ANY_KIND);
    if (chosen.file)
        close_number(chosen.fd);
}

/* The old way to redirect: the next file is taken to get the number. */
void close_stream(void) {
    close_number(STDOUT_FILENO);
    open_encrypted();
    const struct descriptor *stream = find_open(STDOUT_FILENO);
    if (!stream)
        require(pwrite(STDOUT_FILENO, SECRET, sizeof SECRET, 0) < 0 && errno == EBADF,
                "a closed descriptor stays closed");
}

void duplicate(void) {
    struct descriptor source = pick_descriptor(ANY_KIND);
    if (!source.file)
        return;
    int lowest = ONE_OF(0, 0, 10, 300);
    int fd = lowest ? fcntl(source.fd, F_DUPFD, lowest) : dup(source.fd);
    if (source.file->kind == TRUSTED)
        require(fd >= 0, "a trusted file opens");
    if (fd < 0)
        return;
    require(fd >= lowest, "a copy is not below the number asked for");
    note_descriptor(fd, source.file);
}

void redirect(void) {
    struct descriptor source = pick_descriptor(ANY_KIND);
    int target = one_in(&dice, 3) ? STDOUT_FILENO : pick_descriptor(ANY_KIND).fd;
    if (!source.file || source.fd == target)
        return;
    int result = one_in(&dice, 2) ? dup2(source.fd, target) : dup3(source.fd, target, O_CLOEXEC);
    if (result < 0 && !(KIND(source.file->kind) & (KIND(ENCRYPTED) | KIND(MEMFD))))
        return;
    note_closed(target);
    note_descriptor(target, source.file);
}

void use_closed(void) {
    int fd = closed_count ? closed_ones[roll(&dice, closed_count)] : -1;
    if (find_open(fd))
        return;
    char text[] = SECRET;
    struct stat status;
    long result;
    switch (roll(&dice, 5)) {
    case 0:
        result = write(fd, text, sizeof text);
        break;
    case 1:
        result = pread(fd, text, sizeof text, 0);
        break;
    case 2:
        result = fstat(fd, &status);
        break;
    case 3:
        result = dup(fd);
        break;
    default:
        result = (long)mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    }
    require(result == -1 && errno == EBADF, "a closed descriptor stays closed");
}
