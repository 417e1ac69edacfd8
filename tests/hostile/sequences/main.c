/* Runs the sequences of the theme that its argument names, one for each of the loader's seeds. */
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sequence.h"

#define STACK_REACH 0x10000

struct step {
    const char *name;
    void (*take)(void);
    unsigned weight; /* among the random steps */
    unsigned first;  /* how often it is taken before them */
};

#define STEP(name, ...) {#name, name, __VA_ARGS__}

static const struct step descriptor_steps[] = {
    STEP(open_plain, 2, 1),
    STEP(open_encrypted, 3, 1),
    STEP(open_trusted, 2),
    STEP(open_memfd, 1),
    STEP(open_counter, 1),
    STEP(close_one, 3),
    STEP(close_stream, 1),
    STEP(duplicate, 2),
    STEP(redirect, 3),
    STEP(write_secret, 4),
    STEP(send_secret, 1),
    STEP(read_secret, 2),
    STEP(read_trusted, 2),
    STEP(use_plain, 1),
    STEP(use_closed, 3),
    STEP(stat_encrypted, 1),
    {},
};

static const struct step file_steps[] = {
    STEP(open_encrypted, 3, 2),   STEP(write_secret, 6, 3),
    STEP(map_encrypted, 2, 1),    STEP(read_secret, 5),
    STEP(write_and_read_back, 1), STEP(resize_secret, 1),
    STEP(rename_encrypted, 1),    STEP(unlink_encrypted, 1),
    STEP(stat_encrypted, 1),      STEP(use_mapping, 5),
    STEP(unmap_encrypted, 1),     STEP(close_one, 1),
    STEP(duplicate, 1),           {},
};

static const struct step event_steps[] = {
    STEP(open_epoll, 1, 1),   STEP(open_counter, 2, 2), STEP(register_file, 5, 2),
    STEP(unregister_file, 2), STEP(wait_for_events, 7), STEP(close_one, 2),
    STEP(duplicate, 1),       STEP(redirect, 1),        {},
};

static const struct step range_steps[] = {
    STEP(map_private, 1, 1),
    STEP(open_plain, 0, 1),
    STEP(map_shared, 3, 2),
    STEP(map_over, 4),
    STEP(attach_segment, 1),
    STEP(detach_segment, 1),
    STEP(remap_range, 4),
    STEP(unmap_range, 2),
    STEP(protect_range, 4),
    STEP(advise_range, 2),
    {},
};

static const struct step id_steps[] = {STEP(change_ids, 5), STEP(unshare_nothing, 1), {}};

static const struct step child_steps[] = {
    STEP(vfork_child, 6),
    STEP(fork_child, 1),
    STEP(reap_child, 3),
    {},
};

static const struct theme {
    const char *name;
    const struct step *steps;
    unsigned length;
    void (*prepare)(void);
} themes[] = {
    {"descriptors", descriptor_steps, 24, begin_descriptors},
    {"files", file_steps, 24, begin_descriptors},
    {"events", event_steps, 24, begin_descriptors},
    {"ranges", range_steps, 24, prepare_segment},
    {"ids", id_steps, 12, begin_ids},
    {"children", child_steps, 8, begin_children},
};

struct dice dice;

static long meet(enum meeting_topic topic, const void *address) {
    return syscall(SYS_lseek, MEETING_DESCRIPTOR, address, topic);
}

/* On the stack, since the loader cannot read a page that the enclave has yet to load. */
static void tell(enum meeting_topic topic, const char *text) {
    char copy[TEXT_CAPACITY] = {};
    meet(topic, strncpy(copy, text, sizeof copy - 1));
}

void expect(bool holds, const char *rule) {
    tell(holds ? MEET_CHECK : MEET_HARM, rule);
}

void require(bool holds, const char *rule) {
    expect(holds, rule);
    if (!holds)
        _exit(0);
}

static void take(const struct step *step) {
    tell(MEET_STEP, step->name);
    step->take();
}

static void run_sequence(const struct theme *theme) {
    unsigned total = 0;
    for (const struct step *step = theme->steps; step->name; step++) {
        total += step->weight;
        for (unsigned i = 0; i < step->first; i++)
            take(step);
    }
    for (unsigned i = 0; i < theme->length; i++) {
        const struct step *step = theme->steps;
        for (unsigned choice = roll(&dice, total); choice >= step->weight; step++)
            choice -= step->weight;
        take(step);
    }
}

int main(int count, char **words) {
    extern char __ehdr_start[], _end[];
    uint64_t stack = (uint64_t)&count;
    struct briefing briefing = {{(uint64_t)__ehdr_start, (uint64_t)_end},
                                {stack - STACK_REACH, stack + STACK_REACH}};
    for (const struct theme *theme = themes; theme < themes + COUNT_OF(themes); theme++) {
        if (count != 2 || strcmp(theme->name, words[1]) != 0)
            continue;
        theme->prepare();
        long seed = meet(MEET_BEGIN, &briefing);
        if (seed <= 0) /* an ordinary loader */
            break;
        dice.state = (uint64_t)seed << 32;
        run_sequence(theme);
        _exit(0);
    }
    return 2;
}
