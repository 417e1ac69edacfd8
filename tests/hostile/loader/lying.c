/* Lies in answer to every call of trials.c, and runs none of them.
 *
 * A stop ends the process. So the loader forks at the first meeting, and again after each stop: in
 * the model that copies the enclave, which is far cheaper than building one. */
#include <linux/mman.h>

#include "../lies.h"
#include "../trial.h"
#include "liar.h"
#include "syscall_names.h"

#define NOBODY 65534
#define MOST_LIES_FOR_ONE_CALL 1000

static struct progress {
    uint64_t seed, lies, late_changes, stops;
    bool was_lied_about[SYSCALL_COUNT];
} *progress;

static const struct trial *trial;
static struct dice dice;
static uint64_t lies_in_trial;

static bool is_finished(void) {
    return progress->lies >= number_from_environment("LIAR_COUNT");
}

static void print_progress(void) {
    message("lies %lu late_changes %lu stops %lu", progress->lies, progress->late_changes,
            progress->stops);
    for (size_t number = 0; number < SYSCALL_COUNT; number++)
        if (progress->was_lied_about[number])
            message("covered %s", syscall_names[number]);
}

static void keep_for_children(uint64_t start, uint64_t size, const char *) {
    host_syscall(__NR_madvise, start, size, MADV_DOFORK);
}

/* Returns in each child. */
static void fork_until_finished(void) {
    progress = (void *)host_syscall(__NR_mmap, 0, sizeof *progress, PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for_each_mapping(keep_for_children);
    host_syscall(__NR_setresuid, NOBODY, NOBODY, NOBODY); /* should a call ever slip through */
    while (!is_finished()) {
        long child = host_syscall(__NR_fork);
        if (child == 0)
            return;
        int status = -1;
        host_syscall(__NR_wait4, child, &status);
        if (status != 0) {
            message("seed %lu, %s: wait status 0x%x", progress->seed,
                    syscall_names[progress->seed % SYSCALL_COUNT], status);
            liar_won("a trial ended in neither an answer nor a clean stop");
        }
    }
    print_progress();
    host_syscall(__NR_exit_group, 0);
}

static struct request request_of(const struct host_thread *thread) {
    const struct untrusted_thread *shared = thread->shared;
    return (struct request){shared->number, shared->arguments, (uint8_t *)shared->staging,
                            shared->staging_used};
}

static long begin_trial(struct host_thread *thread) {
    if (!progress)
        fork_until_finished();
    if (is_finished())
        host_syscall(__NR_exit_group, 0);
    trial = (const struct trial *)thread->shared->arguments[1];
    memset((void *)thread->shared->staging, 0, 2 * TRIAL_MEMORY_SIZE);
    lies_in_trial = 0;
    dice = (struct dice){.state = ~++progress->seed << 32};
    return (long)progress->seed;
}

static long lie(struct host_thread *thread) {
    struct request request = request_of(thread);
    const char *leak = lies_in_trial ? NULL : find_leak(&request);
    if (leak)
        liar_won(leak);
    if (++lies_in_trial > MOST_LIES_FOR_ONE_CALL)
        liar_won("one call never ends");
    progress->lies++;
    progress->was_lied_about[request.number] = true;
    return tell_lie(&request, &dice);
}

static void note_stop(void) {
    /* `strict` hides the enclave's pages from its loader. */
    bool can_look = !strcmp(environment_value("SGXREWRITE_BACKEND"), "sim");
    if (can_look && trial_damage(trial))
        liar_won(trial_damage(trial));
    progress->stops++;
    host_syscall(__NR_exit_group, 0);
}

static void serve_with_lies(struct host_thread *thread) {
    uint64_t code = thread->shared->code;
    if (is_meeting(thread))
        thread->shared->result = begin_trial(thread);
    else if (trial && (code == OCALL_SYSCALL || code == OCALL_INTERNAL_SYSCALL))
        thread->shared->result = lie(thread);
    else if (trial && code == OCALL_ABORT)
        note_stop();
    else if (trial && code == OCALL_EXIT)
        liar_won(trial_verdict(trial, trial->result) ?: "the program ended");
    else
        __real_serve_ocall(thread);
}

/* `strict` interrupts the enclave at a random instruction. The answer changes right there. */
static long enter_and_change_answer(struct entry entry) {
    struct host_thread *thread = current_thread();
    if (entry.code == ENTER_INTERRUPT && lies_in_trial == 1) {
        struct request request = request_of(thread);
        scribble(&request, &dice);
        thread->shared->result = (int64_t)roll(&dice, 0x2000);
        progress->late_changes++;
    }
    return enter_honestly(entry);
}

const struct behaviour lying_behaviours[] = {
    {"lies", serve_with_lies, enter_and_change_answer},
    {},
};
