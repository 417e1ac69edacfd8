/* Signals that the program sends. One for the sender's own handler never leaves the enclave. Any
 * other leaves a record here, or with the processes of the family that it is meant for. */
#include "signals/delivery.h"

#include "boundary/report.h"
#include "files/descriptors.h"
#include "marshal/program_memory.h"
#include "memory/memory.h"
#include "signals/sources.h"
#include "threads/lifecycle.h"
#include "threads/relatives.h"

#include <linux/pidfd.h>

#define NO_ONE INT32_MIN

struct sending {
    int target; /* as kill takes it */
    int tid;    /* ANY_THREAD, unless it is for one */
    int signal;
    unsigned info_index; /* of the argument, or 0 */
};

static bool is_for_own_handler(uint64_t number, struct sending to) {
    const struct thread *thread = current_thread();
    const struct process *process = thread->process;
    bool is_for_caller =
        to.tid ? to.tid == thread->tid && (number == __NR_tkill || to.target == process->pid)
               : to.target == thread->tid && process->threads->count == 1;
    return is_for_caller &&
           signal_bit(to.signal) & process->signals->handled & ~thread->signals.mask;
}

static long send(uint64_t number, const uint64_t arguments[6], struct sending to) {
    siginfo_t info = own_signal_info(to.signal, to.tid ? SI_TKILL : SI_USER);
    bool can_arrive = to.target != NO_ONE && to.tid != NO_ONE && to.signal >= 1 &&
                      to.signal <= SIGNAL_COUNT && !(signal_bit(to.signal) & UNBLOCKABLE_SIGNALS);
    if (can_arrive && !to.info_index && is_for_own_handler(number, to)) {
        deliver_signal_after_call(current_thread(), &info);
        return 0;
    }
    if (to.signal == SIGABRT && to.tid == current_thread()->tid)
        memory_explain_failure();
    bool has_info = to.info_index && arguments[to.info_index];
    if (has_info && copy_from_program(&info, arguments[to.info_index], SENT_INFO_SIZE))
        return -EFAULT;
    siginfo_t sent = own_signal_info(info.si_signo, info.si_code);
    info.si_signo = to.signal;

    bool is_inside = to.target == current_process()->pid ||
                     (to.target > 0 && thread_with_id(current_process(), to.target));
    /* Linux lets only the process itself claim a code of the kernel's. */
    can_arrive &= is_inside || !has_info || (info.si_code < 0 && info.si_code != SI_TKILL);
    bool has_record = can_arrive && (has_info || signal_needs_record(to.signal));
    uint64_t token = has_info ? new_signal_token() : 0;
    long receivers = has_record && is_inside;
    if (receivers)
        expect_signal(&info, to.tid, token);
    else if (has_record)
        receivers = post_signal_note(&info, to.target, to.tid, token);
    if (receivers < 0)
        return -EAGAIN;

    /* The host may lie that the receiver is a stranger, so under `locked` one gets no value. */
    bool is_withheld = !receivers && info.si_ptr &&
                       (policy_has(POLICY_LOCKED) || may_be_address((uint64_t)info.si_ptr));
    sent.si_ptr = receivers ? (void *)token : is_withheld ? NULL : info.si_ptr;
    uint64_t copies[6];
    memcpy(copies, arguments, sizeof copies);
    if (has_info)
        copies[to.info_index] = (uint64_t)&sent;
    /* Never restarted, since each start leaves a record. */
    long result = forward_syscall_with(number, copies, FORWARD_RUNTIME_POINTERS | FORWARD_INTERNAL);
    sent.si_signo = to.signal;
    if (result < 0 && has_record && is_inside)
        claim_signal(&sent, to.tid, false, &info); /* which uses the record up */
    if (result == 0 && to.signal && is_withheld && !kinship_of(to.target))
        report("signal %d went without its value, since its receiver is outside the enclave",
               to.signal);
    return result;
}

/* Only kill gives a meaning to an id that is not positive. */
static int only(uint64_t id) {
    return (int)id > 0 ? (int)id : NO_ONE;
}

SYSCALL_HANDLER(kill) {
    bool queues = number == __NR_rt_sigqueueinfo;
    struct sending to = {number == __NR_kill ? (int)arguments[0] : only(arguments[0]),
                         number == __NR_tkill ? only(arguments[0]) : ANY_THREAD, (int)arguments[1],
                         queues ? 2 : 0};
    return send(number, arguments, to);
}

SYSCALL_HANDLER(tgkill) {
    bool queues = number == __NR_rt_tgsigqueueinfo;
    struct sending to = {only(arguments[0]), only(arguments[1]), (int)arguments[2], queues ? 3 : 0};
    return send(number, arguments, to);
}

long signals_note_pidfd(long fd, int pid) {
    SCOPED_FILE(file) = fd >= 0 ? descriptor_identity((int)fd) : NULL;
    if (file)
        file->pid = pid;
    return fd;
}

SYSCALL_HANDLER(pidfd_open) {
    return signals_note_pidfd(forward_syscall(__NR_pidfd_open, arguments), (int)arguments[0]);
}

SYSCALL_HANDLER(pidfd_send_signal) {
    SCOPED_FILE(file) = descriptor_identity((int)arguments[0]);
    int pid = file ? file->pid : 0, flags = (int)arguments[3];
    struct sending to = {only(pid), flags & PIDFD_SIGNAL_THREAD ? pid : 0, (int)arguments[1], 2};
    if (pid > 0 && flags & PIDFD_SIGNAL_PROCESS_GROUP)
        to.target = -pid;
    return send(__NR_pidfd_send_signal, arguments, to);
}
