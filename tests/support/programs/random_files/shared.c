/* Operations in which the threads race, on the tested side only. Each has an outcome that can be
 * checked in any order of events. None draws on the outcome for its next random number. */
#include "tester.h"

#define STRIPE 3000 /* so that a block has several owners */
#define STRIPES 200
#define TOKENS 5
#define PLACES 8
#define RECORD 1500

static int top, striped_fd, log_fd;
static char *striped, expected[STRIPES * STRIPE];
static long appended[MOST_THREADS];

/* A record's first bytes say what all the others are. */
struct record {
    long owner, number;
    char filling[RECORD];
};

static struct record make_record(long owner, long number) {
    struct record record;
    memset(&record, owner * 37 + number, sizeof record);
    record.owner = owner, record.number = number;
    return record;
}

static void write_record(int fd, long owner, long number) {
    struct record record = make_record(owner, number);
    REQUIRE(write(fd, &record, sizeof record) == sizeof record);
}

static struct record read_record(int fd) {
    struct record record;
    REQUIRE(read(fd, &record, sizeof record) == sizeof record);
    struct record whole = make_record(record.owner, record.number);
    REQUIRE(!memcmp(&record, &whole, sizeof record));
    return record;
}

static void create(const char *path, long owner, long number) {
    int fd = openat(top, path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    REQUIRE(fd >= 0);
    write_record(fd, owner, number);
    REQUIRE(!close(fd));
}

struct place {
    char path[8];
};

static struct place place(long number) {
    return (struct place){{"lr"[number % 2], '/', 'a' + number / 2}};
}

/* The token's number, or -1 if the place is empty. */
static long token_at(struct place place) {
    int fd = openat(top, place.path, O_RDONLY);
    if (fd < 0) {
        REQUIRE(errno == ENOENT);
        return -1;
    }
    long number = read_record(fd).number;
    REQUIRE(!close(fd) && number >= 0 && number < TOKENS);
    return number;
}

void prepare_shared(int tested_top) {
    REQUIRE(!mkdirat(tested_top, "shared", 0755));
    REQUIRE((top = openat(tested_top, "shared", O_RDONLY | O_DIRECTORY)) >= 0);
    REQUIRE((striped_fd = openat(top, "striped", O_RDWR | O_CREAT, 0644)) >= 0);
    REQUIRE((log_fd = openat(top, "log", O_RDWR | O_CREAT | O_APPEND, 0644)) >= 0);
    REQUIRE(!ftruncate(striped_fd, sizeof expected));
    striped = mmap(NULL, sizeof expected, READ_WRITE, MAP_SHARED, striped_fd, 0);
    REQUIRE(striped != MAP_FAILED && !mkdirat(top, "l", 0755) && !mkdirat(top, "r", 0755));
    for (long number = 0; number < TOKENS; number++)
        create(place(number).path, 0, number);
    create("latest", 0, 0);
}

/* The threads own the stripes in turn. Most work is on the first few, where they meet. */
static void use_own_stripe(void) {
    long stripe = below(one_in(8) ? STRIPES / thread_count : 2) * thread_count + thread_number;
    long start = below(STRIPE), size = 1 + below(STRIPE - start), at = stripe * STRIPE + start;
    long way = below(9);
    int fd = one_in(10) ? openat(top, "striped", O_RDWR) : striped_fd;
    note("shared stripe %ld, %ld bytes at %ld, way %ld", stripe, size, at, way);
    if (way < 3) {
        fill_randomly(expected + at, size);
        REQUIRE(pwrite(fd, expected + at, size, at) == size);
    } else if (way < 6) {
        fill_randomly(expected + at, size);
        memcpy(striped + at, expected + at, size);
    } else if (way == 6) {
        memset(expected + at, 0, size);
        REQUIRE(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, size));
    }
    at = stripe * STRIPE;
    if (one_in(2)) {
        same_bytes(expected + at, striped + at, STRIPE);
    } else {
        REQUIRE(pread(fd, buffers[TESTED], STRIPE, at) == STRIPE);
        same_bytes(expected + at, buffers[TESTED], STRIPE);
    }
    REQUIRE(fd == striped_fd || !close(fd));
}

static void sync_stripes(void) {
    note("sync the shared stripes");
    REQUIRE(!(one_in(2) ? fsync(striped_fd) : msync(striped, sizeof expected, MS_SYNC)));
}

static void append_to_log(void) {
    note("append to the shared log");
    int fd = one_in(4) ? openat(top, "log", O_WRONLY | O_APPEND) : log_fd;
    write_record(fd, thread_number, appended[thread_number]++);
    REQUIRE(fd == log_fd || !close(fd));
}

static void move_token(void) {
    struct place from = place(below(PLACES)), to = place(below(PLACES));
    int flags = PICK(RENAME_NOREPLACE, RENAME_EXCHANGE);
    note("rename shared %s to %s, flags %d", from.path, to.path, flags);
    REQUIRE(!renameat2(top, from.path, top, to.path, flags) || errno == ENOENT || errno == EEXIST);
}

static void exchange_directories(void) {
    note("exchange the shared directories");
    REQUIRE(!renameat2(top, "l", top, "r", RENAME_EXCHANGE));
}

static void read_token(void) {
    struct place where = place(below(PLACES));
    note("read shared %s", where.path);
    token_at(where);
}

static void replace_latest(void) {
    char name[] = {'0' + thread_number, 0};
    note("replace the shared latest");
    create(name, thread_number, below(1000));
    REQUIRE(!renameat(top, name, top, "latest"));
}

static void read_latest(void) {
    note("read the shared latest");
    struct stat status;
    REQUIRE(!fstatat(top, "latest", &status, 0) && status.st_size == sizeof(struct record));
    int fd = openat(top, "latest", O_RDONLY);
    REQUIRE(fd >= 0);
    read_record(fd);
    REQUIRE(!close(fd));
}

void check_shared(void) {
    note("check all that was shared");
    same_bytes(expected, striped, sizeof expected);
    REQUIRE(!munmap(striped, sizeof expected) && !close(striped_fd));
    static char stored[sizeof expected];
    REQUIRE(read(openat(top, "striped", O_RDONLY), stored, sizeof stored) == sizeof stored);
    same_bytes(expected, stored, sizeof expected);

    long next[MOST_THREADS] = {0};
    for (long end = lseek(log_fd, 0, SEEK_END), at = lseek(log_fd, 0, SEEK_SET); at < end;
         at += sizeof(struct record)) {
        struct record record = read_record(log_fd);
        REQUIRE(record.owner >= 0 && record.owner < thread_count);
        REQUIRE(record.number == next[record.owner]++);
    }
    REQUIRE(!memcmp(next, appended, sizeof next));

    long copies[1 + TOKENS] = {0};
    for (long number = 0; number < PLACES; number++)
        copies[1 + token_at(place(number))]++;
    for (long number = 0; number < TOKENS; number++)
        REQUIRE(copies[1 + number] == 1);
}

const struct operation shared_operations[] = {
    {use_own_stripe, 70},      {sync_stripes, 5}, {append_to_log, 8},
    {exchange_directories, 4}, {move_token, 15},  {replace_latest, 5},
    {read_token, 15},          {read_latest, 10}, {},
};
