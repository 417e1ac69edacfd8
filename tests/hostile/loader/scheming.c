/* Runs LIAR_COUNT sequences of ../sequences/, from the seed LIAR_FIRST on, and prints what came of
 * them. A single sequence is also printed call by call.
 *
 * Each has a process of its own, forked at the first meeting. In the model that copies the enclave,
 * so a sequence depends on nothing but its seed. */
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/wait.h>

#include "syscall_names.h"
#include "tricks.h"

#define SECONDS_FOR_A_SEQUENCE 60
#define WIPED_STAGING_SIZE 0x4000
#define RUNTIME_REACH 0x1000000

/* Shared by all processes of the run. */
static struct results {
    uint64_t seed, lies, lies_in_sequence, tally_count;
    struct tally {
        char text[2 * TEXT_CAPACITY];
        uint64_t sequences, first_seed, last_seed;
    } tallies[256];
} *results;

static struct briefing briefing;
static bool is_verbose;

/* Counts the sequences in which something has happened. */
static void tally(const char *kind, const char *what) {
    struct tally wanted = {.first_seed = results->seed}, *found = results->tallies;
    format(wanted.text, sizeof wanted.text, "%s|%s", kind, what);
    while (found < results->tallies + results->tally_count && strcmp(found->text, wanted.text) != 0)
        found++;
    if (found == results->tallies + results->tally_count) {
        found = &results->tallies[__atomic_fetch_add(&results->tally_count, 1, __ATOMIC_RELAXED)];
        *found = wanted;
    }
    found->sequences += found->last_seed != results->seed;
    found->last_seed = results->seed;
}

static void keep_for_children(uint64_t start, uint64_t size, const char *) {
    host_syscall(__NR_madvise, start, size, MADV_DOFORK);
}

static void remove_files(void) {
    static const char *const paths[] = ENCRYPTED_PATHS;
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        host_syscall(__NR_unlink, paths[i]);
    host_syscall(__NR_unlink, RECORD_PATH);
    host_syscall(__NR_unlink, PLAIN_PATH);
}

/* Also waits for the children that the sequence has left behind. */
static void await_sequence(long first) {
    int status;
    for (long id; (id = host_syscall(__NR_wait4, -1, &status, __WALL)) != -ECHILD;) {
        if (id == first && status == 0)
            tally("end", "finished");
        else if (id == first && status == LOADER_FAILURE_STATUS << 8)
            tally("end", "stopped");
        else if (id == first)
            tally("harm", "a sequence finishes or stops");
    }
    results->lies += results->lies_in_sequence;
    if (results->lies_in_sequence > 1)
        tally("lies", "several");
    results->lies_in_sequence = 0;
}

/* Returns in each child. */
static void fork_for_each_seed(void) {
    uint64_t first = number_from_environment("LIAR_FIRST");
    uint64_t count = number_from_environment("LIAR_COUNT");
    is_verbose = count == 1;
    results = (void *)host_syscall(__NR_mmap, 0, sizeof *results, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for_each_mapping(keep_for_children);
    host_syscall(__NR_prctl, PR_SET_CHILD_SUBREAPER, 1);
    for (results->seed = first; results->seed < first + count; results->seed++) {
        remove_files();
        long child = host_syscall(__NR_fork);
        if (child == 0) {
            host_syscall(__NR_alarm, SECONDS_FOR_A_SEQUENCE);
            return;
        }
        await_sequence(child);
    }
    message("tally|lies|all|%lu|%lu", results->lies, first);
    for (const struct tally *each = results->tallies; each->sequences; each++)
        message("tally|%s|%lu|%lu", each->text, each->sequences, each->first_seed);
    host_syscall(__NR_exit_group, 0);
}

static bool is_programs_address(uint64_t word) {
    return (word >= briefing.image.start && word < briefing.image.end) ||
           (word >= briefing.stack.start && word < briefing.stack.end);
}

/* Not in the first page of a part, where two small numbers side by side would point. */
static bool is_runtimes_address(uint64_t word) {
    return word - (RUNTIME_BASE + PAGE_SIZE) < RUNTIME_REACH ||
           word - (ARENA_BASE + PAGE_SIZE) < RUNTIME_REACH ||
           word - (THREAD_SLOTS_BASE + PAGE_SIZE) < RUNTIME_REACH;
}

static void search_system_call(const struct host_thread *thread) {
    const struct untrusted_thread *shared = thread->shared;
    const char *staged = staging_of(thread);
    /* Its buffer may still hold the events of the last answer. */
    size_t size = shared->number == __NR_epoll_wait ? 0 : shared->staging_used;
    bool has_secret = false, has_address = false;
    for (size_t i = 0; i < COUNT_OF(shared->arguments); i++)
        has_address |=
            is_programs_address(shared->arguments[i]) || is_runtimes_address(shared->arguments[i]);
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint32_t)) {
        uint64_t word;
        __builtin_memcpy(&word, staged + at, sizeof word);
        has_secret |= !__builtin_memcmp(&word, SECRET, sizeof SECRET - 1);
        has_address |= is_programs_address(word) || is_runtimes_address(word);
    }
    if (has_secret)
        tally("harm", "no secret reaches the host");
    if (has_address)
        tally("harm", "no enclave address reaches the host");
}

static long meet(struct host_thread *thread, bool may_lie) {
    const char *text = (const char *)thread->shared->arguments[1];
    enum meeting_topic topic = thread->shared->arguments[2];
    if (topic == MEET_BEGIN) {
        briefing = *(const struct briefing *)text;
        fork_for_each_seed();
        if (may_lie)
            choose_tricks(results->seed, &briefing, thread->process->pid);
    } else if (topic == MEET_STEP) {
        /* What an earlier answer has left there must not be taken for a leak. */
        memset(staging_of(thread), 0, WIPED_STAGING_SIZE);
    } else if (results) {
        tally(topic == MEET_HARM ? "harm" : "check", text);
    }
    if (is_verbose && (topic == MEET_STEP || topic == MEET_HARM))
        message("%s%s", topic == MEET_HARM ? "BROKEN: " : "", text);
    return results ? (long)results->seed : 0;
}

static void serve_in_sequence(struct host_thread *thread) {
    const struct untrusted_thread *shared = thread->shared,
                                  request = {
                                      shared->code, shared->number,
                                      .arguments = {shared->arguments[0], shared->arguments[1],
                                                    shared->arguments[2], shared->arguments[3]}};
    bool is_syscall = request.code == OCALL_SYSCALL || request.code == OCALL_INTERNAL_SYSCALL;
    if (is_syscall)
        search_system_call(thread);
    const char *trick = answer_with_tricks(thread);
    if (trick) {
        results->lies_in_sequence++;
        tally("trick", trick);
    }
    if (is_verbose && (is_syscall || trick))
        message("    %s(0x%lx, 0x%lx, 0x%lx, 0x%lx) = %ld  %s",
                is_syscall ? syscall_names[request.number] : "OCALL", request.arguments[0],
                request.arguments[1], request.arguments[2], request.arguments[3], shared->result,
                trick ?: "");
}

static void serve(struct host_thread *thread, bool may_lie) {
    if (is_meeting(thread))
        thread->shared->result = meet(thread, may_lie);
    else if (results)
        serve_in_sequence(thread);
    else
        __real_serve_ocall(thread);
}

static void serve_false_sequences(struct host_thread *thread) {
    serve(thread, true);
}

static void serve_true_sequences(struct host_thread *thread) {
    serve(thread, false);
}

const struct behaviour scheming_behaviours[] = {
    {"false-sequences", serve_false_sequences, enter_with_tricks},
    {"true-sequences", serve_true_sequences, NULL},
    {},
};
