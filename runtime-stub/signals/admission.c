/* Decides whether a signal from the host reaches the program, and with what siginfo. Handlers,
 * sigtimedwait and signalfd all get their signals through here. */
#include "boundary/gate.h"
#include "marshal/forward.h"
#include "memory/memory.h"
#include "signals/sources.h"
#include "threads/relatives.h"

#define UNKNOWN_USER 65534 /* as Linux shows one from outside a namespace */

siginfo_t own_signal_info(int signal, int code) {
    siginfo_t info;
    memset(&info, 0, sizeof info);
    info.si_signo = signal;
    info.si_code = code;
    info.si_pid = current_process()->pid;
    info.si_uid = current_process()->users.real;
    return info;
}

bool may_be_address(uint64_t value) {
    struct mapping_info mapping;
    return value >= LOWEST_PAGE &&
           (policy_has(POLICY_LOCKED) || is_runtime_address(value) ||
            (memory_next_mapping(value, &mapping) && mapping.start <= value));
}

static bool is_about_child(const siginfo_t *info) {
    return info->si_signo == SIGCHLD && info->si_code >= CLD_EXITED &&
           info->si_code <= CLD_CONTINUED;
}

/* Keeps of the host's siginfo what is harmless. A handler may read si_value, or si_addr in the
 * place of the sender, whatever the code says. */
static siginfo_t harmless_part(const siginfo_t *untrusted_info) {
    siginfo_t info = own_signal_info(untrusted_info->si_signo, untrusted_info->si_code);
    /* A positive code would pass this signal off as a fault. Faults come only from the SSA. */
    if (signal_bit(info.si_signo) & ALWAYS_RELAYED_SIGNALS && info.si_code > 0)
        info.si_code = SI_USER;
    info.si_addr = untrusted_info->si_addr;
    if (!may_be_address((uint64_t)untrusted_info->si_ptr))
        info.si_value = untrusted_info->si_value;
    if (is_about_child(&info)) {
        info.si_utime = untrusted_info->si_utime;
        info.si_stime = untrusted_info->si_stime;
    } else if (policy_has(POLICY_LOCKED) && info.si_code > 0) {
        info.si_band &= info.si_code == SI_KERNEL ? 0 : LOWEST_PAGE - 1;
    } else if (policy_has(POLICY_LOCKED) && info.si_code != SI_TIMER) {
        info.si_pid = 0; /* so that the host cannot pass for one of the family */
        info.si_uid = UNKNOWN_USER;
    }
    return info;
}

static bool admit_child_signal(siginfo_t *info) {
    if (current_process()->adopts_orphans || !signal_needs_record(SIGCHLD) ||
        kinship_of(info->si_pid) >= CHILD)
        return true;
    /* An orphan's signal may have merged with a child's. */
    info->si_pid = 0;
    return has_relative(CHILD);
}

bool admit_host_signal(siginfo_t *info) {
    const siginfo_t untrusted_info = *info;
    bool has_token = is_signal_token((uint64_t)untrusted_info.si_ptr), is_known = false;
    *info = harmless_part(&untrusted_info);
    if (!has_token &&
        (is_about_child(info) ? admit_child_signal(info) : claim_notification(info, &is_known)))
        return true;
    if (has_token || signal_needs_record(info->si_signo)) {
        collect_signal_notes();
        enum claim claim = claim_signal(&untrusted_info, info);
        if (claim != UNEXPECTED || has_token)
            return claim == CLAIMED;
    }
    /* A deleted timer's signal has no value to carry. */
    return (is_known || info->si_code != SI_TIMER) && policy_allows_host_signal(info->si_signo);
}

bool may_admit_signal(int signal) {
    if (!signal_needs_record(signal))
        return true;
    collect_signal_notes();
    return is_signal_expected(signal) || is_notification_due(signal) ||
           (signal == SIGCHLD && (has_relative(CHILD) || has_relative(REAPED_CHILD))) ||
           policy_allows_host_signal(signal);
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
    struct signal_sources *sources = &table->sources;
    forget_expected_signals(sources, -1);
    forget_notifications(sources, false);
    uint64_t latest = sources->latest_ticket;
    *sources = (struct signal_sources){.ticket_floor = latest, .latest_ticket = latest};
}
