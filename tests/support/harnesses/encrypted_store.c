/* encrypted_store SEED ROUNDS: changes an encrypted file at random beside a plain model of it, on a
 * host that kills the writer at any step, loses power, runs out of space, and tampers with what is
 * stored. Prints how often each of those had an effect. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "boundary/arena.h"
#include "boundary/ocall.h"
#include "boundary/untrusted.h"
#include "cpu/cpu.h"
#include "filesystems/encrypted/file_key.h"
#include "filesystems/encrypted/store.h"
#include "filesystems/encrypted/stored_bytes.h"
#include "harness.h"

/* The model covers the places where a tree of the next height takes over. */
#define WINDOW_BLOCKS 160
#define WINDOW_BYTES ((size_t)WINDOW_BLOCKS * BLOCK_BYTES)
#define WINDOW_COUNT 3
#define NEVER (-1)
#define SECTOR 512
#define LARGEST_HISTORY 1024

static const uint64_t window_start[WINDOW_COUNT] = {0, ((1 << 14) - 80) * (uint64_t)BLOCK_BYTES,
                                                    ((1 << 21) - 80) * (uint64_t)BLOCK_BYTES};

struct model {
    uint64_t size;
    uint8_t windows[WINDOW_COUNT][WINDOW_BYTES];
};

static struct model before, after;
static long steps_until_kill = NEVER;
static bool disk_is_full, has_writer;
static uint16_t security_version;
static unsigned kills, full_disks, detections, lost_writes, renewals;

/* What the rest of the runtime gives a store. */

static uint8_t staging[1 << 20];
static size_t staging_used;

size_t staging_mark(void) {
    return staging_used;
}

void staging_release(size_t mark) {
    staging_used = mark;
}

uint64_t staging_allocate(size_t size) {
    uint64_t address = (uint64_t)staging + staging_used;
    staging_used += align_up(size, 8);
    CHECK(staging_used <= sizeof staging);
    return address;
}

void copy_to_untrusted(uint64_t address, const void *source, size_t size) {
    memcpy((void *)address, source, size);
}

void copy_from_untrusted(void *destination, uint64_t address, size_t size) {
    memcpy(destination, (void *)address, size);
}

void *arena_allocate(size_t size) {
    return calloc(size, 1);
}

void *arena_require(size_t size) {
    return calloc(size, 1);
}

void arena_free(void *memory) {
    free(memory);
}

uint64_t random_word(void) {
    return seeded_word();
}

void random_fill(void *buffer, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)buffer)[i] = seeded_word();
}

/* So that about one change in a hundred finds a sync overdue. */
uint64_t clock_now(int) {
    static uint64_t now = 1000 * SECOND;
    return now += seeded_below(100) ? 0 : 100 * SECOND;
}

void key_source_create(struct key_source *source, const struct path_rule *) {
    random_fill(source, sizeof *source);
    source->isv_svn = security_version;
}

bool key_source_is_current(const struct key_source *source, const struct path_rule *) {
    return source->isv_svn == security_version;
}

long file_key(struct file_key *key, const struct path_rule *, const struct preamble *preamble) {
    memcpy(key, &preamble->key_source, sizeof *key);
    return 0;
}

/* The host: a file as its page cache has it, the same as its disk has it, and the steps between. */

static int cached, on_disk;
static struct step {
    enum { WRITE, PUNCH, TRUNCATE } kind;
    uint64_t offset, size;
    uint8_t *bytes;
} unsynced[1 << 17];
static size_t unsynced_count;

static void take_step(int fd, struct step step) {
    if (step.kind == WRITE)
        CHECK(pwrite(fd, step.bytes, step.size, (off_t)step.offset) == (long)step.size);
    else if (step.kind == PUNCH)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, step.offset, step.size);
    else
        CHECK(ftruncate(fd, (off_t)step.offset) == 0);
}

static bool is_killed(void) {
    if (steps_until_kill > 0)
        steps_until_kill--;
    return steps_until_kill == 0;
}

static long ask_host(struct step step) {
    if (is_killed())
        return -EINTR;
    off_t page = (off_t)align_down(step.offset, BLOCK_BYTES);
    if (step.kind == WRITE && disk_is_full && lseek(cached, page, SEEK_DATA) != page)
        return -ENOSPC;
    take_step(cached, step);
    if (step.kind == WRITE)
        step.bytes = memcpy(malloc(step.size), step.bytes, step.size);
    CHECK(unsynced_count < COUNT_OF(unsynced));
    unsynced[unsynced_count++] = step;
    return 0;
}

/* Keeps each sector and each other step with that chance in 1,000. */
static void write_to_disk(unsigned chance) {
    for (struct step *step = unsynced; step < unsynced + unsynced_count; free(step++->bytes)) {
        uint64_t size = step->kind == WRITE && chance < 1000 ? SECTOR : step->size + 1;
        for (uint64_t at = 0; at < larger(step->size, 1); at += size)
            if (seeded_below(1000) < chance)
                take_step(on_disk, (struct step){step->kind, step->offset + at,
                                                 smaller(size, step->size - at), step->bytes + at});
    }
    unsynced_count = 0;
}

long stored_read(int, size_t size, uint64_t offset) {
    uint64_t buffer = staging_allocate(size);
    return pread(cached, (void *)buffer, size, (off_t)offset) == (long)size ? (long)buffer
                                                                            : DAMAGED;
}

long stored_fetch(int, void *buffer, size_t size) {
    return pread(cached, buffer, size, 0) < 0 ? -EIO : 0;
}

long stored_put(int, const void *buffer, size_t size, uint64_t offset) {
    long result = 0;
    for (size_t done = 0; done < size && result == 0; done += BLOCK_BYTES)
        result = ask_host((struct step){WRITE, offset + done, smaller(size - done, BLOCK_BYTES),
                                        (uint8_t *)buffer + done});
    return result;
}

long stored_write(int fd, uint64_t buffer, size_t size, uint64_t offset) {
    return stored_put(fd, (void *)buffer, size, offset);
}

long stored_size(int) {
    return lseek(cached, 0, SEEK_END);
}

long stored_truncate(int, uint64_t size) {
    return ask_host((struct step){TRUNCATE, size});
}

void stored_punch(int, uint64_t start, uint64_t end) {
    if (start < end)
        ask_host((struct step){PUNCH, start, end - start});
}

long stored_sync(int, bool) {
    if (is_killed())
        return -EINTR;
    write_to_disk(1000);
    return 0;
}

void stored_drop_cache(int) {
}

void stored_announce_writer(int) {
    has_writer = true;
}

bool stored_has_writer(int) {
    return has_writer;
}

/* The checks. */

/* Two processes, with whatever each has cached. */
static struct store stores[2];

static struct store *some_store(void) {
    struct store *store = &stores[seeded_below(2)];
    CHECK(store_refresh(store, true) == 0);
    return store;
}

static uint64_t some_position(void) {
    uint64_t position = seeded_below(WINDOW_BYTES);
    return seeded_below(2) ? position : align_down(position, BLOCK_BYTES);
}

static long change_at_random(struct store *store) {
    static uint8_t bytes[WINDOW_BYTES];
    size_t window = seeded_below(4) ? 0 : seeded_below(WINDOW_COUNT);
    uint64_t position = some_position();
    if (seeded_below(2) && before.size < WINDOW_BYTES) { /* near the end, on either side */
        window = 0;
        position = before.size - smaller(before.size, seeded_below(9000));
        position = smaller(position + seeded_below(2) * seeded_below(30000), WINDOW_BYTES - 1);
    }
    if (seeded_below(4) == 0) {
        position = seeded_below(8) ? position : 0;
        after.size = window_start[window] + position;
        uint8_t *end = after.windows[window] + position;
        memset(end, 0, (uint8_t *)(&after + 1) - end);
        return store_resize(store, after.size);
    }
    size_t size = smaller(1 + (some_position() >> seeded_below(seeded_below(2) ? 6 : 18)),
                          WINDOW_BYTES - position);
    if (seeded_below(5) == 0) {
        memset(after.windows[window] + position, 0, size);
        return store_write(store, NULL, size, window_start[window] + position);
    }
    for (size_t i = 0; i < size; i += 8)
        memcpy(bytes + i, &(uint64_t){seeded_word()}, 8);
    long written = store_write(store, bytes, size, window_start[window] + position);
    /* Exactly what the result says has changed, however the write ended. */
    if (written > 0) {
        memcpy(after.windows[window] + position, bytes, written);
        after.size = larger(after.size, window_start[window] + position + written);
    }
    return written >= 0 && (size_t)written < size ? -EAGAIN : written;
}

static void read_model(struct model *found) {
    struct store *store = some_store();
    memset(found, 0, sizeof *found);
    found->size = store->header.size;
    for (size_t window = 0; window < WINDOW_COUNT; window++) {
        uint64_t start = window_start[window];
        size_t size = smaller(WINDOW_BYTES, found->size - smaller(found->size, start));
        CHECK(store_read(store, found->windows[window], WINDOW_BYTES, start) == (long)size);
    }
}

/* A fingerprint of every state that each block, and the size, has had since the last sync. */
static uint64_t history[LARGEST_HISTORY][WINDOW_COUNT * WINDOW_BLOCKS + 1];
static size_t history_length;

static void add_to_history(const struct model *model) {
    CHECK(history_length < LARGEST_HISTORY);
    uint64_t *prints = history[history_length++];
    const uint64_t *word = (const uint64_t *)model->windows;
    for (size_t block = 0; block < WINDOW_COUNT * WINDOW_BLOCKS; block++) {
        prints[block] = 0;
        for (size_t i = 0; i < BLOCK_BYTES / 8; i++)
            prints[block] = prints[block] * 31 + *word++;
    }
    prints[WINDOW_COUNT * WINDOW_BLOCKS] = model->size;
}

/* Each block must be as before or as after. What is found becomes the model. */
static void check_and_adopt(bool was_complete) {
    static struct model found;
    read_model(&found);
    CHECK(found.size == after.size || (!was_complete && found.size == before.size));
    for (size_t at = 0; at < sizeof found.windows; at += BLOCK_BYTES) {
        const uint8_t *block = (uint8_t *)found.windows + at;
        CHECK(memcmp(block, (uint8_t *)after.windows + at, BLOCK_BYTES) == 0 ||
              (!was_complete && memcmp(block, (uint8_t *)before.windows + at, BLOCK_BYTES) == 0));
    }
    before = after = found;
    add_to_history(&found);
}

static void sync_and_forget_history(struct store *store) {
    if (store_sync(store, seeded_below(2) ? SYNC_DATA : SYNC_CLOSING) == 0) {
        history_length = 0;
        add_to_history(&before);
    }
}

static void cut_power(void) {
    static const unsigned chances[] = {0, 500, 900, 990, 999};
    static uint8_t page[BLOCK_BYTES];
    write_to_disk(chances[seeded_below(COUNT_OF(chances))]);
    CHECK(ftruncate(cached, 0) == 0 && ftruncate(cached, lseek(on_disk, 0, SEEK_END)) == 0);
    for (off_t at = 0; (at = lseek(on_disk, at, SEEK_DATA)) >= 0; at += BLOCK_BYTES)
        CHECK(pwrite(cached, page, pread(on_disk, page, BLOCK_BYTES, at), at) > 0);
    memset(stores, 0, sizeof stores);
    has_writer = false;
    security_version += seeded_below(4) == 0;

    read_model(&before);
    lost_writes += stores[0].has_lost_writes || stores[1].has_lost_writes;
    after = before;
    add_to_history(&before);
    const uint64_t *now = history[history_length - 1];
    for (size_t block = 0; block < WINDOW_COUNT * WINDOW_BLOCKS; block++) {
        size_t state = 0;
        while (history[state][block] != now[block])
            state++;
        CHECK(state < history_length - 1);
    }
    /* A write of several steps passes through sizes in between, so only the range is checked. */
    uint64_t smallest = UINT64_MAX, largest = 0;
    for (size_t state = 0; state < history_length - 1; state++) {
        smallest = smaller(smallest, history[state][WINDOW_COUNT * WINDOW_BLOCKS]);
        largest = larger(largest, history[state][WINDOW_COUNT * WINDOW_BLOCKS]);
    }
    CHECK(before.size >= smallest && before.size <= largest);
}

static long read_afresh(uint64_t offset, uint8_t *block) {
    static struct store store;
    store = (struct store){};
    return store_refresh(&store, true) ?: store_read(&store, block, BLOCK_BYTES, offset);
}

/* With `forged` in place of the page at `offset`, the block at `position` must not be readable. */
static void check_forgery(struct store *open, const uint8_t *forged, off_t offset,
                          uint64_t position) {
    uint8_t genuine[BLOCK_BYTES] = {}, block[BLOCK_BYTES];
    long size = pread(cached, genuine, BLOCK_BYTES, offset);
    CHECK(pwrite(cached, forged, size, offset) == size);
    CHECK((open ? store_refresh(open, true) : read_afresh(position, block)) == DAMAGED);
    CHECK(pwrite(cached, genuine, size, offset) == size);
    CHECK(read_afresh(position, block) == BLOCK_BYTES);
    detections++;
}

static struct store *rewrite_block(uint64_t position) {
    struct store *store = some_store();
    CHECK(store_write(store, after.windows[0] + position, BLOCK_BYTES, position) > 0);
    before.size = after.size = larger(after.size, position + BLOCK_BYTES);
    sync_and_forget_history(store);
    CHECK(tree_load(store, position / BLOCK_BYTES) == 0);
    return store;
}

static void tamper(void) {
    uint64_t block = seeded_below(WINDOW_BLOCKS), position = block * BLOCK_BYTES;
    uint8_t older[3][BLOCK_BYTES] = {};
    struct store *store = rewrite_block(position);
    pread(cached, older[0], BLOCK_BYTES,
          stored_offset(store, -1, block, leaf_link(store, block)->place));
    pread(cached, older[1], BLOCK_BYTES,
          stored_offset(store, 0, block, store->node_links[0].place));
    pread(cached, older[2], BLOCK_BYTES, 0);

    store = rewrite_block(position);
    check_forgery(NULL, older[0], stored_offset(store, -1, block, leaf_link(store, block)->place),
                  position);
    check_forgery(NULL, older[1], stored_offset(store, 0, block, store->node_links[0].place),
                  position);
    check_forgery(store, older[2], 0, position);
}

int main(int, char **arguments) {
    seed_state = strtoull(arguments[1], NULL, 0);
    cached = memfd_create("cached", 0);
    on_disk = memfd_create("on disk", 0);
    crypto_start(__builtin_cpu_supports("avx"), false);
    add_to_history(&before);
    for (long round = atol(arguments[2]); round > 0; round--) {
        struct store *store = some_store();
        bool was_old = store->header.id && !store->has_current_key;
        steps_until_kill = seeded_below(3) ? NEVER : 1 + (long)seeded_below(4 << seeded_below(5));
        disk_is_full = seeded_below(6) == 0;
        bool syncs = seeded_below(5) == 0;
        long result = syncs ? (sync_and_forget_history(store), 0) : change_at_random(store);
        CHECK(result >= 0 || steps_until_kill == 0 || disk_is_full);
        renewals += was_old && store->has_current_key;
        full_disks += result == -ENOSPC;
        if (steps_until_kill == 0) {
            kills++;
            *store = (struct store){};
            has_writer = false;
        }
        steps_until_kill = NEVER;
        disk_is_full = false;
        check_and_adopt(result >= 0);
        if (seeded_below(6) == 0)
            cut_power();
        if (seeded_below(30) == 0)
            tamper();
        CHECK(staging_used == 0);
    }
    printf("%u %u %u %u %u\n", kills, full_disks, detections, lost_writes, renewals);
    return 0;
}
