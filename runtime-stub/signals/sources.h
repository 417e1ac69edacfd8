/* Where a signal comes from. Every signal but a thread's own passes through the host, so the
 * enclave keeps a record of each that it has reason to await, and delivers the record. */
#pragma once
#include "policy/policy.h"
#include "signals/signals.h"
#include "state/process.h"

/* A sender sets this much of a siginfo: number, errno, code, pid, uid and value. */
#define SENT_INFO_SIZE (offsetof(siginfo_t, si_value) + sizeof(sigval_t))

static inline struct signal_sources *signal_sources(void) {
    return &current_process()->signals->sources;
}

/* Otherwise the host may send it in any sender's name, and a record would add nothing. */
static inline bool signal_needs_record(int signal) {
    return policy_has(POLICY_LOCKED) || !(policy()->host_signals & signal_bit(signal));
}

/* As the current process sends it. */
siginfo_t own_signal_info(int signal, int code);

/* expected.c: the records. */

/* What a record has in the place of a thread's id. An *order* is a record that the program has
 * made with the kernel, as for a timer. It stays while it is not due. */
enum { ANY_THREAD = 0, ORDER_UNTIL_EXEC = -1, LASTING_ORDER = -2, EVERY_RECORD = -3 };

struct expected_signal {
    struct expected_signal *next; /* a later one */
    uint64_t key;                 /* by which the host's siginfo names it: a token, or signal_key */
    uint64_t due;                 /* how many times */
    int tid;
    bool has_merged; /* into one that was delivered, unless it is still on its way */
    siginfo_t info;  /* of an order, only the signal and the value */
};

static inline bool is_order(const struct expected_signal *record) {
    return record->tid < ANY_THREAD;
}

/* `id` is the sender; or with SI_TIMER the timer, with SI_MESGQ the queue's descriptor, and with
 * SI_KERNEL an interval timer's signal. */
static inline uint64_t signal_key(int code, int id) {
    return (uint64_t)code << 32 | (uint32_t)id;
}

/* A token stands for a signal's value outside. It is random, and no address. */
uint64_t new_signal_token(void);
bool has_signal_token(const siginfo_t *info);

/* For a signal that is sent. `token` is 0 if it travels without a value. */
void expect_signal(const siginfo_t *info, int tid, uint64_t token);
/* These two need the lock held. */
void add_expected_signal(const siginfo_t *info, int tid, uint64_t token);
void remove_expected_signal(struct expected_signal **link);

void forget_expected_signals(struct signal_sources *sources, int tid);
bool is_signal_expected(int signal);

enum claim { UNEXPECTED, NOT_DUE, CLAIMED };
/* Counts a delivery of the record that the host's siginfo stands for, and puts it into `info`.
 * That is the one with its key, or failing that and if `may_stand_in`, any that was sent. */
enum claim claim_signal(const siginfo_t *untrusted_info, int tid, bool may_stand_in,
                        siginfo_t *info);

/* notes.c: records on their way between the processes of a family. */

/* `target` is as kill takes it. Returns how many processes the host claims to have given it to. */
long post_signal_note(const siginfo_t *info, int target, int tid, uint64_t token);
void collect_signal_notes(void);

/* admission.c */

/* Makes the host's siginfo the program's. False if the signal is to be dropped. */
bool admit_host_signal(siginfo_t *info);
/* For a signal that the host says is pending. */
bool may_admit_signal(int signal);
/* Whether a value could be one of the enclave's addresses, or under `locked` any address. */
bool may_be_address(uint64_t value);

/* Takes one of the wanted signals. Returns its number or an errno; see marshal/forward.h for the
 * options. OCALL_NOT_STARTED if the host's was dropped. */
long take_wanted_signal(uint64_t wanted, siginfo_t *info, uint64_t timeout, unsigned options);
