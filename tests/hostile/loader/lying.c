/* Lies in answer to every call of trials.c, and runs none of them.
 *
 * A stop ends the process. So the loader forks at the first meeting, and again after each stop: in
 * the model that copies the enclave, which is far cheaper than building one. */
#include <linux/mman.h>
#include <linux/sched.h>

#include "../lies.h"
#include "../trial.h"
#include "enclave/boot.h"
#include "liar.h"
#include "syscall_names.h"

#define NOBODY 65534
#define MOST_LIES_FOR_ONE_CALL 1000

static struct progress {
    uint64_t seed, lies, late_changes, stops, posted, by_worker;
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
    message("posted %lu by_worker %lu", progress->posted, progress->by_worker);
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

static long lie(struct request request) {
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
        thread->shared->result = lie(request_of(thread));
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

static struct exitless_mailbox *const mailbox = &untrusted_process.exitless.mailboxes[0];
static struct lock mailbox_lock;

static void answer_posted_call(struct host_thread *thread, bool is_worker) {
    lock_acquire(&mailbox_lock);
    uint64_t turn = __atomic_load_n(&mailbox->turn, __ATOMIC_ACQUIRE);
    if (turn % 2) {
        progress->posted++;
        progress->by_worker += is_worker;
        /* A posted call does not say how much it has staged. */
        static uint8_t staged[TRIAL_MEMORY_SIZE];
        memcpy(staged, (void *)thread->shared->staging, sizeof staged);
        mailbox->result =
            lie((struct request){mailbox->number, mailbox->arguments,
                                 (uint8_t *)thread->shared->staging, TRIAL_MEMORY_SIZE});
        /* Such a call comes again as it lies there, and the next lie follows its pointers. */
        if (mailbox->result == OCALL_NOT_STARTED)
            memcpy((void *)thread->shared->staging, staged, sizeof staged);
        __atomic_store_n(&mailbox->turn, turn + 1, __ATOMIC_RELEASE);
    }
    lock_release(&mailbox_lock);
}

static void work(void *thread) {
    for (;;) {
        if (__atomic_load_n(&mailbox->turn, __ATOMIC_RELAXED) % 2)
            answer_posted_call(thread, true);
        __builtin_ia32_pause();
    }
}

/* Offers every call but the meeting, which is more than an honest loader does. */
static void start_lying_worker(struct host_thread *thread) {
    static alignas(16) uint8_t stack[0x10000];
    struct exitless_queue *queue = &untrusted_process.exitless;
    memset(queue->offered_syscalls, 0xff, sizeof queue->offered_syscalls);
    queue->offered_syscalls[0] &= ~(1ULL << __NR_lseek);
    queue->workers_awake = thread->shared->uses_exitless = 1;
    clone_onto_stack(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD,
                     stack + sizeof stack, NULL, NULL, thread, work);
}

static void serve_with_exitless_lies(struct host_thread *thread) {
    if (thread->shared->code == OCALL_EXITLESS_FINISH) {
        answer_posted_call(thread, false);
        thread->shared->result = mailbox->result;
        return;
    }
    serve_with_lies(thread);
    if (trial && !untrusted_process.exitless.workers_awake)
        start_lying_worker(thread);
}

const struct behaviour lying_behaviours[] = {
    {"lies", serve_with_lies, enter_and_change_answer},
    {"exitless_lies", serve_with_exitless_lies, NULL},
    {},
};
