/* Replay: lets the thread run until it is at a moment that the advice describes. */
#pragma once
#include "audit/preemption/moment.h"

/* False if the moment is not one that a recorder could have described. It must stay as it is. */
bool search_begin(const struct moment *moment);
void search_end(void);

enum search_outcome {
    SEARCH_NOT_CONCERNED, /* the signal is the model's to take */
    SEARCH_GOES_ON,
    SEARCH_HAS_ARRIVED,
};

/* For any signal that an instruction of the enclave raised. */
enum search_outcome search_take_signal(struct sigcontext *registers, int signal);
void search_note_new_page(uint64_t page);
/* As the model's `note_code`. */
void search_note_code(uint64_t start, uint64_t end);
