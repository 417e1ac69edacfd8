/* The family shares one memory file, with a slot for each open file that several processes have.
 * Any of them can be killed at any point, so the kernel does the clearing up: a process claims slot
 * N by a read lock on byte N, and a slot's own lock is a robust futex. */
#include "serve/process/positions.h"

#include <linux/fcntl.h>

#include "serve/process/family_lock.h"
#include "serve/process/family_memory.h"

struct slot {
    uint32_t lock;
    uint32_t current; /* of the two records, so that a killed writer leaves a whole one */
    struct position_record records[2];
};

static struct positions {
    uint32_t slot_count; /* as many as the file has room for */
    uint32_t slot_end, next_to_try;
    struct slot slots[POSITION_SLOT_COUNT];
} *family; /* NULL if it could not be made */

uint64_t used_position_slots[POSITION_SLOT_COUNT / WORD_BITS];

void positions_map(void) {
    family = family_memory_map(HIDDEN_POSITIONS, sizeof *family);
}

void positions_create(void) {
    const size_t header = offsetof(struct positions, slots);
    size_t size = family_memory_create(HIDDEN_POSITIONS, header, sizeof *family);
    positions_map();
    if (family) {
        family->slot_count = (size - header) / sizeof *family->slots;
    }
}

static long set_claim(short type, uint32_t index, uint32_t count) {
    struct flock range = {.l_type = type, .l_start = index, .l_len = count};
    return hidden_call(__NR_fcntl, HIDDEN_POSITIONS, F_SETLK, (uint64_t)&range, 0);
}

static uint64_t bit_of(uint32_t index) {
    return 1ULL << index % WORD_BITS;
}

static bool is_used_here(uint32_t index) {
    return __atomic_load_n(&used_position_slots[index / WORD_BITS], __ATOMIC_SEQ_CST) &
           bit_of(index);
}

void positions_claim(void) {
    uint32_t end = family ? family->slot_end : 0;
    for (uint32_t first = 0, next = 0; first < end; first = ++next) {
        while (next < end && is_used_here(next)) {
            next++;
        }
        if (next > first) {
            set_claim(F_RDLCK, first, next - first);
        }
    }
}

/* The write lock shows that no other process has a claim. */
static bool try_to_take(uint32_t index) {
    uint64_t *word = &used_position_slots[index / WORD_BITS];
    if (is_used_here(index) || set_claim(F_WRLCK, index, 1) < 0) {
        return false;
    }
    bool was_used = __atomic_fetch_or(word, bit_of(index), __ATOMIC_SEQ_CST) & bit_of(index);
    __atomic_fetch_max(&family->slot_end, index + 1, __ATOMIC_SEQ_CST);
    set_claim(F_RDLCK, index, 1);
    return !was_used;
}

/* Tries a few used ones in turn before a fresh one, so that a fork's cost does not grow with the
 * family, nor the memory with the number of forks. */
static long take_slot(void) {
    enum { USED_ONES_TO_TRY = 8 };
    uint32_t end = family ? family->slot_end : 0;
    for (uint32_t i = 0; i < MIN(end, USED_ONES_TO_TRY); i++) {
        uint32_t index = __atomic_fetch_add(&family->next_to_try, 1, __ATOMIC_RELAXED) % end;
        if (try_to_take(index)) {
            return index;
        }
    }
    for (uint32_t i = 0; family && i < family->slot_count; i++) {
        if (try_to_take((end + i) % family->slot_count)) {
            return (end + i) % family->slot_count;
        }
    }
    return -ENOMEM;
}

long position_create(struct host_thread *thread) {
    long index = take_slot();
    if (index < 0) {
        uint32_t count = family ? family->slot_count : 0;
        message("cannot start a process, since the program's processes have room to share only %u "
                "open files; %s",
                count, count < POSITION_SLOT_COUNT ? "raise `ulimit -H -f`" : "close some");
        return index;
    }
    family_lock_acquire(thread, &family->slots[index].lock, false);
    return index + 1;
}

void position_lock(struct host_thread *thread, uint64_t slot) {
    struct slot *shared = &family->slots[slot - 1];
    family_lock_acquire(thread, &shared->lock, false);
    memcpy(staging_of(thread), &shared->records[shared->current], sizeof *shared->records);
}

void position_unlock(struct host_thread *thread, uint64_t slot) {
    struct slot *shared = &family->slots[slot - 1];
    memcpy(&shared->records[!shared->current], staging_of(thread), sizeof *shared->records);
    __atomic_store_n(&shared->current, !shared->current, __ATOMIC_RELEASE);
    family_lock_release(thread, &shared->lock);
}

void position_forget(uint64_t slot) {
    uint32_t index = slot - 1;
    set_claim(F_UNLCK, index, 1);
    __atomic_fetch_and(&used_position_slots[index / WORD_BITS], ~bit_of(index), __ATOMIC_SEQ_CST);
}
