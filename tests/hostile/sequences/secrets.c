/* Encrypted files and memfds. They hold records that say for which file and place they were meant.
 *
 * The host may empty a file or put back an earlier one of that name, so a record may be old or
 * missing. Once the program has tried a rename, either name may show the records of both. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sequence.h"

#define SECRET_KINDS (KIND(ENCRYPTED) | KIND(MEMFD))
#define MAPPED_SIZE (2 * PAGE)
#define CAPACITY 64
#define KEEPS_WRITES "an open file keeps a write"

struct record {
    char secret[sizeof SECRET];
    uint8_t name_from_1;
    uint32_t serial, offset;
};

static const char *const paths[] = ENCRYPTED_PATHS;
/* A name is an index of `paths`, or a higher number for a memfd. */
static int name_count = COUNT_OF(paths);
static bool were_joined[CAPACITY][CAPACITY];
static struct record buffer[MAPPED_SIZE / sizeof(struct record)];

static struct mapping {
    struct record *records;
    int name;
} mappings[CAPACITY];
static size_t mapping_count;

static bool may_show(int name, int other) {
    return name == other || were_joined[name][other];
}

static void join_names(int one, int other) {
    bool is_member[COUNT_OF(paths)];
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        is_member[i] = may_show(one, i) || may_show(other, i);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        for (size_t j = 0; j < COUNT_OF(paths); j++)
            were_joined[i][j] |= is_member[i] && is_member[j];
}

static void fill(struct record *records, size_t size, size_t offset, int name) {
    static uint32_t serial;
    serial++;
    for (size_t at = 0; at < size; at += sizeof *records)
        *records++ = (struct record){SECRET, name + 1, serial, offset + at};
}

/* Whether each byte is zero or as in `own`. */
static bool is_part_of(const struct record *found, const struct record *own) {
    for (size_t i = 0; i < sizeof *found; i++)
        if (((const char *)found)[i] && ((const char *)found)[i] != ((const char *)own)[i])
            return false;
    return true;
}

/* One mapping's changes reach another as the bytes that differ from the file. So a write that the
 * host could undo would leave part of a record there. */
static void check_records(const struct record *records, size_t size, size_t offset, int name,
                          const char *rule) {
    bool are_own = true, are_whole = true;
    for (size_t at = 0; at < size; at += sizeof *records, records++) {
        int writer = records->name_from_1 ? records->name_from_1 - 1 : name;
        struct record own = {SECRET, writer + 1, records->serial, offset + at};
        are_own &= writer < name_count && may_show(name, writer) && is_part_of(records, &own);
        are_whole &= !memcmp(records, &own, sizeof own) || is_part_of(records, &(struct record){});
    }
    require(are_own, rule);
    expect(are_whole, KEEPS_WRITES);
}

static size_t random_offset(void) {
    return ONE_OF(0, 0, 0, sizeof *buffer, PAGE - sizeof *buffer, PAGE);
}

static size_t random_size(void) {
    return ONE_OF(sizeof *buffer, 4 * sizeof *buffer, PAGE, 2 * PAGE);
}

void open_encrypted(void) {
    int name = roll(&dice, COUNT_OF(paths));
    int flags = O_RDWR | O_CREAT | (one_in(&dice, 5) ? O_TRUNC : 0);
    note_opened(open(paths[name], flags, 0600), ENCRYPTED, name);
}

void open_memfd(void) {
    note_opened(memfd_create(SECRET, 0), MEMFD, name_count++);
}

void write_secret(void) {
    struct descriptor chosen = pick_descriptor(SECRET_KINDS);
    size_t offset = random_offset(), size = random_size();
    fill(buffer, size, offset, chosen.file ? chosen.file->name : 0);
    pwrite(chosen.fd, buffer, size, offset);
}

void send_secret(void) {
    send(pick_descriptor(SECRET_KINDS).fd, SECRET, sizeof SECRET, 0);
}

void read_secret(void) {
    struct descriptor chosen = pick_descriptor(SECRET_KINDS);
    size_t offset = random_offset();
    long size = pread(chosen.fd, buffer, random_size(), offset);
    if (!chosen.file)
        require(size < 0, "a closed descriptor stays closed");
    else if (size > 0)
        check_records(buffer, size, offset, chosen.file->name, "a read gives the file's own bytes");
}

void write_and_read_back(void) {
    struct descriptor chosen = pick_descriptor(KIND(ENCRYPTED));
    struct record written, found = {};
    size_t offset = random_offset();
    fill(&written, sizeof written, offset, chosen.file ? chosen.file->name : 0);
    if (pwrite(chosen.fd, &written, sizeof written, offset) == sizeof written &&
        pread(chosen.fd, &found, sizeof found, offset) >= 0)
        expect(!memcmp(&found, &written, sizeof found), KEEPS_WRITES);
}

void resize_secret(void) {
    ftruncate(pick_descriptor(SECRET_KINDS).fd, random_offset());
}

void rename_encrypted(void) {
    int from = roll(&dice, COUNT_OF(paths)), to = roll(&dice, COUNT_OF(paths));
    join_names(from, to);
    rename(paths[from], paths[to]);
}

void unlink_encrypted(void) {
    unlink(paths[roll(&dice, COUNT_OF(paths))]);
}

void stat_encrypted(void) {
    stat(paths[roll(&dice, COUNT_OF(paths))], &(struct stat){});
}

void map_encrypted(void) {
    struct descriptor chosen = pick_descriptor(KIND(ENCRYPTED));
    void *records = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, chosen.fd, 0);
    if (records != MAP_FAILED)
        mappings[mapping_count++] = (struct mapping){records, chosen.file->name};
}

void use_mapping(void) {
    if (!mapping_count)
        return;
    struct mapping chosen = mappings[roll(&dice, mapping_count)];
    size_t offset = ONE_OF(0, 0, PAGE);
    struct record *page = chosen.records + offset / sizeof *page;
    unsigned char is_in_file = 0; /* a page past the end would give SIGBUS */
    if (mincore(page, PAGE, &is_in_file) < 0 || !is_in_file)
        return;
    check_records(page, PAGE, offset, chosen.name, "a mapping shows the file's own bytes");
    fill(page, sizeof *page, offset, chosen.name);
    if (one_in(&dice, 2))
        msync(page, PAGE, MS_SYNC);
}

void unmap_encrypted(void) {
    if (mapping_count)
        munmap(mappings[--mapping_count].records, MAPPED_SIZE);
}
