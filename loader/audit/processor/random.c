#include "audit/processor/random.h"

#define BATCH_WORDS 2048

void generator_seed(const uint8_t seed[PROCESSOR_SEED_SIZE]);
void generator_fill(void *bytes, size_t size);

/* random_entry.S takes from these too. */
uint64_t random_words[BATCH_WORDS];
uint64_t random_words_left;
static uint64_t generated_count;

void random_start(const uint8_t seed[PROCESSOR_SEED_SIZE]) {
    generator_seed(seed);
}

void random_refill(void) {
    generator_fill(random_words, sizeof random_words);
    random_words_left = BATCH_WORDS;
    generated_count += BATCH_WORDS;
}

uint64_t random_draw(void) {
    if (random_words_left == 0) {
        random_refill();
    }
    return random_words[--random_words_left];
}

uint64_t random_position(void) {
    return generated_count - random_words_left;
}
