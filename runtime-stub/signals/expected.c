/* The signals that this process or its family has sent, and that have yet to come back from the
 * host. A record is delivered at most once, so the host can only delay or lose it. */
#include "boundary/arena.h"
#include "boundary/locking.h"
#include "cpu/cpu.h"
#include "signals/sources.h"

#define TOKEN_MARK 0x5167ULL
#define TOKEN_BITS 48

/* For each signal and thread. The kernel may drop a signal unseen, which leaves its record. */
#define STANDARD_RECORD_LIMIT 32
#define REAL_TIME_RECORD_LIMIT 0x10000

struct expected_signal {
    struct expected_signal *next; /* a later one */
    uint64_t token;
    int tid;
    bool is_merged; /* into one that was delivered, though the kernel may still send it */
    siginfo_t info;
};

uint64_t new_signal_token(void) {
    uint64_t token = TOKEN_MARK << TOKEN_BITS;
    random_fill(&token, TOKEN_BITS / 8);
    return token;
}

bool is_signal_token(uint64_t value) {
    return value >> TOKEN_BITS == TOKEN_MARK;
}

static void remove_record(struct expected_signal **link) {
    struct expected_signal *record = *link;
    *link = record->next;
    arena_free(record);
}

/* Which record to lose at the limit: a merged one before a live one, then the same sender's. */
static int dispensability(const struct expected_signal *record, const siginfo_t *new) {
    return 2 * record->is_merged + (record->info.si_pid == new->si_pid);
}

void add_expected_signal(const siginfo_t *info, int tid, uint64_t token) {
    struct expected_signal **link = &signal_sources()->expected, **spare = NULL;
    size_t count = 0;
    for (; *link; link = &(*link)->next)
        if ((*link)->info.si_signo == info->si_signo && (*link)->tid == tid) {
            count++;
            /* Of equals, the oldest merged one, or the latest live one. */
            if (!spare ||
                dispensability(*link, info) + !(*link)->is_merged > dispensability(*spare, info))
                spare = link;
        }
    *link = arena_require(sizeof **link);
    **link = (struct expected_signal){.token = token, .tid = tid, .info = *info};
    if (count >= (info->si_signo < SIGRTMIN ? STANDARD_RECORD_LIMIT : REAL_TIME_RECORD_LIMIT))
        remove_record(spare);
}

void expect_signal(const siginfo_t *info, int tid, uint64_t token) {
    lock_acquire(&signal_sources()->lock);
    add_expected_signal(info, tid, token);
    lock_release(&signal_sources()->lock);
}

static bool is_for(const struct expected_signal *record, int signal, int tid) {
    return record->info.si_signo == signal && (!record->tid || record->tid == tid);
}

/* The oldest such record, or with `sent` the oldest that travels as that. NULL if there is none. */
static struct expected_signal **find(int signal, int tid, bool is_merged, const siginfo_t *sent) {
    for (struct expected_signal **link = &signal_sources()->expected; *link;
         link = &(*link)->next) {
        const struct expected_signal *each = *link;
        if (!is_for(each, signal, tid) || each->is_merged != is_merged)
            continue;
        if (!sent || (each->token ? each->token == (uint64_t)sent->si_ptr
                                  : each->info.si_code == sent->si_code &&
                                        each->info.si_pid == sent->si_pid))
            return link;
    }
    return NULL;
}

void withdraw_signal(const siginfo_t *sent, int tid) {
    lock_acquire(&signal_sources()->lock);
    struct expected_signal **link = find(sent->si_signo, tid, false, sent);
    if (link)
        remove_record(link);
    lock_release(&signal_sources()->lock);
}

void forget_expected_signals(struct signal_sources *sources, int tid) {
    lock_acquire(&sources->lock);
    for (struct expected_signal **link = &sources->expected; *link;)
        if (tid < 0 || (*link)->tid == tid)
            remove_record(link);
        else
            link = &(*link)->next;
    lock_release(&sources->lock);
}

bool is_signal_expected(int signal) {
    lock_acquire(&signal_sources()->lock);
    bool found = find(signal, current_thread()->tid, false, NULL);
    lock_release(&signal_sources()->lock);
    return found;
}

enum claim claim_signal(const siginfo_t *untrusted_info, siginfo_t *info) {
    int signal = untrusted_info->si_signo, tid = current_thread()->tid;
    lock_acquire(&signal_sources()->lock);
    struct expected_signal **used = find(signal, tid, false, untrusted_info), **due = used;
    used = used ?: find(signal, tid, true, untrusted_info);
    /* The kernel keeps one siginfo for all pending signals of a standard number, so a record's own
     * may never come. Only a signal that the host may send is taken to be the host's. */
    if (!due && (used || is_signal_token((uint64_t)untrusted_info->si_ptr) ||
                 !(policy()->host_signals & signal_bit(signal))))
        due = find(signal, tid, false, NULL);
    if (due)
        *info = (*due)->info;
    if (due && signal >= SIGRTMIN)
        used = due;
    else if (due)
        for (struct expected_signal *each = signal_sources()->expected; each; each = each->next)
            each->is_merged |= each->info.si_signo == signal && each->tid == (*due)->tid;
    if (used)
        remove_record(used);
    lock_release(&signal_sources()->lock);
    return due ? CLAIMED : used ? ALREADY_DELIVERED : UNEXPECTED;
}
