/* Lies about the position of an open file that processes share. Each process lies at its first use
 * of a position after a meeting. */
#include "liar.h"

static struct position_record first_records[2]; /* of the first two slots */

static bool is_time_to_lie(struct host_thread *thread) {
    static bool has_met;
    const struct untrusted_thread *shared = thread->shared;
    uint64_t code = shared->code, index = shared->arguments[0] - 1;
    has_met |= is_meeting(thread);
    if (code == OCALL_POSITION_UNLOCK && index < COUNT_OF(first_records) &&
        is_all_zero(&first_records[index], sizeof *first_records))
        memcpy(&first_records[index], staging_of(thread), sizeof *first_records);
    __real_serve_ocall(thread);
    return has_met && code == OCALL_POSITION_LOCK;
}

/* LIAR_FLIP is the word to change. */
static void serve_with_forged_position(struct host_thread *thread) {
    if (is_time_to_lie(thread))
        ((uint64_t *)staging_of(thread))[number_from_environment("LIAR_FLIP")] ^= 1;
}

/* LIAR_SLOT is the slot whose first record it gives. */
static void serve_with_first_position(struct host_thread *thread) {
    if (is_time_to_lie(thread))
        memcpy(staging_of(thread), &first_records[number_from_environment("LIAR_SLOT") - 1],
               sizeof *first_records);
}

const struct behaviour position_behaviours[] = {
    {"forged-position", serve_with_forged_position, NULL},
    {"first-position", serve_with_first_position, NULL},
    {},
};
