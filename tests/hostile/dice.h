/* Choices that come from a fuzzer's bytes while those last, and from a seed after that. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dice {
    uint64_t state;
    const uint8_t *bytes;
    size_t bytes_left;
};

/* SplitMix64. */
static inline uint64_t roll_word(struct dice *dice) {
    uint64_t word = dice->state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

/* From 0 to `sides` - 1. */
static inline uint64_t roll(struct dice *dice, uint64_t sides) {
    size_t needed = sides > 256 ? 2 : 1;
    if (dice->bytes_left < needed)
        return roll_word(dice) % sides;
    uint64_t value = 0;
    __builtin_memcpy(&value, dice->bytes, needed);
    dice->bytes += needed;
    dice->bytes_left -= needed;
    return value % sides;
}

static inline bool one_in(struct dice *dice, uint64_t sides) {
    return roll(dice, sides) == sides - 1;
}
