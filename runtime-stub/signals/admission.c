/* Decides whether a signal from the host reaches the program, and with what siginfo. Handlers,
 * sigtimedwait and signalfd all get their signals through here. */
#include "boundary/gate.h"
#include "marshal/forward.h"
#include "memory/mapping_tree.h"
#include "signals/sources.h"
#include "threads/relatives.h"

#define UNKNOWN_USER 65534 /* as Linux shows one from outside a namespace */

siginfo_t own_signal_info(int signal, int code) {
    siginfo_t info = bare_signal_info(signal, code);
    info.si_pid = current_process()->pid;
    info.si_uid = current_process()->users.real;
    return info;
}

bool may_be_address(uint64_t value) {
    struct mapping mapping;
    return value >= LOWEST_PAGE &&
           (policy_has(POLICY_LOCKED) || is_runtime_address(value) ||
            (memory_next_mapping(value, &mapping) && mapping.start <= value));
}

static bool is_about_child(const siginfo_t *info) {
    return info->si_signo == SIGCHLD && info->si_code >= CLD_EXITED &&
           info->si_code <= CLD_CONTINUED;
}

static bool names_child(const siginfo_t *info) {
    return is_about_child(info) &&
           (current_process()->adopts_orphans || kinship_of(info->si_pid) >= CHILD);
}

/* Keeps of the host's siginfo what is harmless. A handler may read si_value, or si_addr in the
 * place of the sender, whatever the code says. */
static siginfo_t harmless_part(const siginfo_t *untrusted_info) {
    siginfo_t info = own_signal_info(untrusted_info->si_signo, untrusted_info->si_code);
    /* A positive code would pass this signal off as a fault. Faults come only from the SSA. */
    if (signal_bit(info.si_signo) & ALWAYS_RELAYED_SIGNALS && info.si_code > 0)
        info.si_code = SI_USER;
    if (!may_be_address((uint64_t)untrusted_info->si_ptr))
        info.si_value = untrusted_info->si_value;
    if (is_about_child(&info)) {
        info.si_utime = untrusted_info->si_utime;
        info.si_stime = untrusted_info->si_stime;
    }
    info.si_addr = untrusted_info->si_addr;
    if (policy_has(POLICY_LOCKED) && info.si_code != SI_TIMER && !names_child(&info)) {
        info.si_pid = 0; /* so that the host cannot pass for one of the family */
        info.si_uid = info.si_code == SI_KERNEL ? 0 : UNKNOWN_USER;
    }
    return info;
}

/* The host can repeat a former child's SIGCHLD, so it needs only that there has been one. */
static bool may_have_child(void) {
    return current_process()->has_had_child || current_process()->adopts_orphans;
}

bool admit_host_signal(siginfo_t *info) {
    const siginfo_t untrusted_info = *info;
    bool has_token = has_signal_token(&untrusted_info);
    *info = harmless_part(&untrusted_info);
    if (!has_token && is_about_child(info) && may_have_child())
        return true;
    int signal = info->si_signo, tid = current_thread()->tid;
    /* Notes are left outside until they are needed, which holds back a sender that floods. */
    enum claim claim = claim_signal(&untrusted_info, tid, false, info);
    if (claim == UNEXPECTED && (has_token || signal_needs_record(signal))) {
        collect_signal_notes();
        /* The kernel keeps one siginfo for all pending signals of a standard number, so a record's
         * own may never come. Only a signal that the host may send is taken to be the host's. */
        bool may_stand_in = has_token || !(policy()->host_signals & signal_bit(signal));
        claim = claim_signal(&untrusted_info, tid, may_stand_in, info);
    }
    /* Neither a token nor a deleted timer's signal has a value to carry. */
    bool is_void = claim == UNEXPECTED && (has_token || info->si_code == SI_TIMER);
    return claim == CLAIMED || (!is_void && policy_allows_host_signal(signal));
}

bool may_admit_signal(int signal) {
    if (!signal_needs_record(signal) || (signal == SIGCHLD && may_have_child()))
        return true;
    collect_signal_notes();
    return is_signal_expected(signal) || policy_allows_host_signal(signal);
}

void signals_note_result(uint64_t number, long result) {
    /* A write to a pipe that breaks half-way returns a count, and signals all the same. */
    bool may_be_cut = result > 0 && (number == __NR_write || number == __NR_writev);
    int signal = result == -EFBIG ? SIGXFSZ : SIGPIPE;
    const struct thread *thread = current_thread();
    if ((result == -EPIPE || result == -EFBIG || may_be_cut) && signal_needs_record(signal) &&
        (thread->process->signals->handled | thread->signals.mask) & signal_bit(signal)) {
        siginfo_t info = own_signal_info(signal, SI_USER);
        expect_signal(&info, thread->tid, 0);
    }
}

void signals_forget_sources(struct signal_actions *table) {
    forget_expected_signals(&table->sources, EVERY_RECORD);
    table->sources.ticket_floor = table->sources.latest_ticket;
}
