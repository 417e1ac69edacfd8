#include "audit/advice.h"

#include <linux/mman.h>

#include "audit/audit.h"
#include "audit/trace_reader.h"
#include "audit/verdict.h"

#define WINDOW_SIZE 0x400000
#define BUFFER_SIZE 0x10000
#define DIGIT_BITS 7
#define MORE_DIGITS 0x80

/* The recorder writes through a mapping, so that a kill loses nothing. */
static struct advice_header *mapped_header;
static uint8_t *window;
static uint64_t window_start, window_end;

/* Of the next byte in the file. */
static uint64_t position;
static uint64_t known_size;
static uint8_t buffer[BUFFER_SIZE];
static size_t buffer_used, buffer_size;

static void *map_advice(void *address, uint64_t offset, size_t size) {
    long result = UNINTERRUPTED(hidden_call(__NR_fallocate, audit.advice, 0, offset, size));
    if (result == -EOPNOTSUPP) {
        result = hidden_call(__NR_pwrite64, audit.advice, (uint64_t)"", 1, offset + size);
    }
    if (result >= 0) {
        result = host_syscall(__NR_mmap, address, size, PROT_READ | PROT_WRITE,
                              MAP_SHARED | (address ? MAP_FIXED : 0),
                              hidden_descriptor(audit.advice), offset);
    }
    if (result < 0) {
        fail("cannot write the advice: %s; give the log a disk with room", error_text(result));
    }
    return (void *)result;
}

static void put_byte(uint8_t byte) {
    if (position >= window_end) {
        window_start = round_down(position, PAGE_SIZE);
        window_end = window_start + WINDOW_SIZE;
        window = map_advice(window, window_start, WINDOW_SIZE);
    }
    window[position++ - window_start] = byte;
}

static void put_event(enum advice_kind kind, int64_t value, const uint8_t *bytes, size_t size) {
    put_byte(kind);
    uint64_t digits = (uint64_t)value << 1 ^ (uint64_t)(value >> (WORD_BITS - 1));
    for (; digits >= MORE_DIGITS; digits >>= DIGIT_BITS) {
        put_byte(digits | MORE_DIGITS);
    }
    put_byte(digits);
    for (size_t i = 0; i < size; i++) {
        put_byte(bytes[i]);
    }
    __atomic_store_n(&mapped_header->size, position, __ATOMIC_RELEASE);
}

static struct advice_header read_header(void) {
    struct advice_header header = {};
    hidden_call(__NR_pread64, audit.advice, (uint64_t)&header, sizeof header, 0);
    return header;
}

/* The kernel may copy the size byte by byte while the recorder changes it. */
static bool has_grown(void) {
    for (uint64_t size = read_header().size; size != known_size; size = read_header().size) {
        known_size = size;
    }
    return known_size > position;
}

bool advice_has_more(void) {
    return position < known_size || has_grown() || trace_drain(has_grown);
}

static uint8_t peek_byte(void) {
    if (buffer_used == buffer_size) {
        uint64_t wanted = position < known_size ? MIN(known_size - position, BUFFER_SIZE) : 0;
        long size = hidden_call(__NR_pread64, audit.advice, (uint64_t)buffer, wanted, position);
        if (size <= 0) {
            unfaithful("the advice is cut short at byte %lu", position);
        }
        buffer_used = 0;
        buffer_size = size;
    }
    return buffer[buffer_used];
}

static uint8_t take_byte(void) {
    uint8_t byte = peek_byte();
    buffer_used++;
    position++;
    return byte;
}

enum advice_kind advice_next_kind(void) {
    if (!advice_has_more()) {
        faithful();
    }
    return peek_byte();
}

void advice_expect_end(void) {
    advice_next_kind();
    unfaithful("the server has ended, but its advice goes on at byte %lu", position);
}

static int64_t take_event(enum advice_kind kind) {
    if (advice_next_kind() != kind) {
        unfaithful("the server took another course than its advice: at byte %lu it needs an event "
                   "of kind %u, and finds %u",
                   position, kind, peek_byte());
    }
    take_byte();
    uint64_t digits = 0;
    for (unsigned shift = 0; shift < WORD_BITS; shift += DIGIT_BITS) {
        uint8_t byte = take_byte();
        digits |= (uint64_t)(byte % MORE_DIGITS) << shift;
        if (byte < MORE_DIGITS) {
            return (int64_t)(digits >> 1 ^ -(digits & 1));
        }
    }
    unfaithful("the advice has an endless number at byte %lu", position);
}

int64_t advised(enum advice_kind kind, int64_t value) {
    if (audit.is_replaying) {
        return take_event(kind);
    }
    put_event(kind, value, NULL, 0);
    return value;
}

void advised_bytes(enum advice_kind kind, void *bytes, size_t size) {
    if (!audit.is_replaying) {
        put_event(kind, (int64_t)size, bytes, size);
        return;
    }
    if (take_event(kind) != (int64_t)size) {
        unfaithful("the advice has an event of the wrong size before byte %lu", position);
    }
    for (size_t i = 0; i < size; i++) {
        ((uint8_t *)bytes)[i] = take_byte();
    }
}

/* server.py has written the header, or checked it. */
void advice_open(void) {
    position = sizeof(struct advice_header) + read_header().start_size;
    if (!audit.is_replaying) {
        mapped_header = map_advice(NULL, 0, position);
    }
}

void advice_close(void) {
    hidden_call(__NR_ftruncate, audit.advice, position, 0, 0);
    hidden_call(__NR_fdatasync, audit.advice, 0, 0, 0);
}
