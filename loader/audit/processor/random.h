/* The words of RDRAND and RDSEED, in the runtime and in the program: one stream from one seed. */
#pragma once
#include "audit/processor/processor.h"

void random_start(const uint8_t seed[PROCESSOR_SEED_SIZE]);
/* These two use vector registers, so they run only in the signal handler. */
uint64_t random_draw(void);
void random_refill(void);
/* Tells apart two moments between which a word was drawn. */
uint64_t random_position(void);

/* In random_entry.S: stands for `rdrand %rax`. It traps at the second label for random_refill. */
[[gnu::visibility("hidden")]] extern const char random_entry[], random_entry_trap[];
