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

/* expected.c: signals that this process or its family has sent. */

/* A token stands for a signal's value outside. It is random, and no address. */
uint64_t new_signal_token(void);
bool is_signal_token(uint64_t value);

/* `tid` is 0 if any thread may take it, and `token` is 0 if the signal travels without a value. */
void expect_signal(const siginfo_t *info, int tid, uint64_t token);
/* The same, with the lock held. */
void add_expected_signal(const siginfo_t *info, int tid, uint64_t token);
/* Drops the record of a signal that the host has refused to send. */
void withdraw_signal(const siginfo_t *sent, int tid);
/* Those for one thread, or with -1 all. */
void forget_expected_signals(struct signal_sources *sources, int tid);
bool is_signal_expected(int signal);

enum claim { UNEXPECTED, ALREADY_DELIVERED, CLAIMED };
/* Uses up the record that the host's siginfo stands for, and copies it to `info`. */
enum claim claim_signal(const siginfo_t *untrusted_info, siginfo_t *info);

/* notes.c: records on their way between the processes of a family. */

/* `target` is as kill takes it. Returns how many processes the host claims to have given it to. */
long post_signal_note(const siginfo_t *info, int target, int tid, uint64_t token);
void collect_signal_notes(void);

/* notifications.c: signals that the program has ordered from the kernel. */

/* Puts the program's value in. True if the signal is due, which it then is once less. */
bool claim_notification(siginfo_t *info, bool *is_known);
bool is_notification_due(int signal);
void forget_notifications(struct signal_sources *sources, bool keep_interval_timers);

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
