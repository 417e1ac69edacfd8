/* What the futex calls share. */
#pragma once
#include <linux/futex.h>

#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "state/enclave.h"
#include "threads/wait_queue.h"

#define FUTEX_SIZE 4

struct futex_request {
    unsigned command;
    uint64_t address, second_address; /* the same, if the operation takes one word */
    uint32_t value, third_value;
    int second_count; /* in the place of the timeout */
    struct deadline deadline;
};

/* Words in shared memory are the host's, and so are their futexes. */
static inline bool is_host_word(uint64_t address) {
    return address >= manifest()->enclave_size;
}

static inline long futex_expect(uint64_t address, uint32_t expected) {
    uint32_t value;
    return copy_from_program(&value, address, sizeof value) ?: value == expected ? 0 : -EAGAIN;
}

/* Leaves the deadline as it is if the address is 0. */
long read_deadline(uint64_t address, bool is_relative, struct deadline *deadline);

void futex_wake_one(uint64_t address);

/* Priority-inheriting locks, whose word holds the owner's id. They lock as on Linux, but pass on no
 * priority, since the host's scheduler does not see them. */
long futex_lock_owned(const struct futex_request *request);
long futex_unlock_owned(const struct futex_request *request); /* with the queue locked */
