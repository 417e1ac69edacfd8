/* The signals that the process has reason to await. A record is delivered only as often as it is
 * due, so the host can only delay or lose it. */
#include "boundary/arena.h"
#include "boundary/locking.h"
#include "cpu/cpu.h"
#include "signals/sources.h"

#define TOKEN_MARK 0x5167ULL
#define TOKEN_BITS 48

/* For each signal and thread. The kernel may drop a signal unseen, which leaves its record. */
#define STANDARD_RECORD_LIMIT 256
#define REAL_TIME_RECORD_LIMIT 0x10000

uint64_t new_signal_token(void) {
    uint64_t token = TOKEN_MARK << TOKEN_BITS;
    random_fill(&token, TOKEN_BITS / 8);
    return token;
}

bool has_signal_token(const siginfo_t *info) {
    return (uint64_t)info->si_ptr >> TOKEN_BITS == TOKEN_MARK;
}

/* The key of the record that a siginfo stands for outside. A timer's id lies where a pid does. */
static uint64_t key_of(const siginfo_t *info) {
    int code = info->si_code;
    int id = code == SI_KERNEL ? info->si_signo : code == SI_MESGQ ? info->si_int : info->si_pid;
    return has_signal_token(info) ? (uint64_t)info->si_ptr : signal_key(code, id);
}

void remove_expected_signal(struct expected_signal **link) {
    struct expected_signal *record = *link;
    *link = record->next;
    arena_free(record);
}

static bool would_merge(const struct expected_signal *record, int signal, int tid) {
    return record->info.si_signo == signal && record->tid == tid;
}

void add_expected_signal(const siginfo_t *info, int tid, uint64_t token) {
    uint64_t key = token ?: signal_key(info->si_code, info->si_pid);
    struct expected_signal **link = &signal_sources()->expected, **spare = NULL;
    size_t count = 0;
    for (; *link; link = &(*link)->next) {
        if (!would_merge(*link, info->si_signo, tid))
            continue;
        if ((*link)->key == key)
            break;
        count++;
        /* The one to lose at the limit: the oldest that has merged, or else the latest. */
        if (!spare || !(*spare)->has_merged)
            spare = link;
    }
    struct expected_signal *record = *link = *link ?: arena_require(sizeof **link);
    *record = (struct expected_signal){
        .next = record->next, .key = key, .due = record->due + 1, .tid = tid, .info = *info};
    if (count >= (info->si_signo < SIGRTMIN ? STANDARD_RECORD_LIMIT : REAL_TIME_RECORD_LIMIT))
        remove_expected_signal(spare);
}

void expect_signal(const siginfo_t *info, int tid, uint64_t token) {
    SCOPED_LOCK(&signal_sources()->lock);
    add_expected_signal(info, tid, token);
}

void forget_expected_signals(struct signal_sources *sources, int tid) {
    SCOPED_LOCK(&sources->lock);
    for (struct expected_signal **link = &sources->expected; *link;)
        if (tid == EVERY_RECORD || (*link)->tid == tid)
            remove_expected_signal(link);
        else
            link = &(*link)->next;
}

static bool is_for(const struct expected_signal *record, int signal, int tid) {
    return record->info.si_signo == signal && (record->tid <= ANY_THREAD || record->tid == tid);
}

bool is_signal_expected(int signal) {
    SCOPED_LOCK(&signal_sources()->lock);
    for (const struct expected_signal *each = signal_sources()->expected; each; each = each->next)
        if (is_for(each, signal, current_thread()->tid) && each->due && !each->has_merged)
            return true;
    return false;
}

static struct expected_signal **find(const siginfo_t *untrusted_info, int tid, bool may_stand_in) {
    struct expected_signal **link = &signal_sources()->expected, **oldest = NULL;
    for (uint64_t key = key_of(untrusted_info); *link; link = &(*link)->next) {
        if (!is_for(*link, untrusted_info->si_signo, tid))
            continue;
        if ((*link)->key == key)
            return link;
        if (may_stand_in && !oldest && !is_order(*link) && !(*link)->has_merged)
            oldest = link;
    }
    return oldest;
}

enum claim claim_signal(const siginfo_t *untrusted_info, int tid, bool may_stand_in,
                        siginfo_t *info) {
    SCOPED_LOCK(&signal_sources()->lock);
    struct expected_signal **link = find(untrusted_info, tid, may_stand_in);
    struct expected_signal *record = link ? *link : NULL;
    enum claim claim = !record ? UNEXPECTED : record->due ? CLAIMED : NOT_DUE;
    if (record && is_order(record)) {
        info->si_value = record->info.si_value;
        record->due -= claim == CLAIMED;
    } else if (record) {
        *info = record->info;
        struct expected_signal *each =
            info->si_signo < SIGRTMIN ? signal_sources()->expected : NULL;
        for (; each; each = each->next)
            each->has_merged |= would_merge(each, info->si_signo, record->tid);
        if (!--record->due)
            remove_expected_signal(link);
    }
    return claim;
}
