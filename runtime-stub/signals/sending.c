/* Signals that the program sends. One for the sender's own handler never leaves the enclave. Any
 * other leaves a record here, or with the processes of the family that it is meant for. */
#include "signals/delivery.h"

#include "boundary/report.h"
#include "files/descriptors.h"
#include "marshal/program_memory.h"
#include "signals/sources.h"
#include "threads/lifecycle.h"
#include "threads/relatives.h"

#include <linux/pidfd.h>

#define UNKNOWN_TARGET INT32_MIN

struct sending {
    int target; /* as kill takes it */
    int tid;    /* 0 unless it is for one thread */
    int signal;
    unsigned info_index; /* of the argument, or 0 */
};

static bool deliver_to_self(int signal, int code) {
    struct thread *thread = current_thread();
    if (!(signal_bit(signal) & thread->process->signals->handled & ~thread->signals.mask))
        return false;
    siginfo_t info = own_signal_info(signal, code);
    deliver_signal_after_call(thread, &info);
    return true;
}

static bool is_own(int target) {
    return target == current_process()->pid || (target > 0 && thread_with_id(target));
}

static long send(uint64_t number, const uint64_t arguments[6], struct sending to) {
    siginfo_t info = own_signal_info(to.signal, to.tid ? SI_TKILL : SI_USER);
    bool has_info = to.info_index && arguments[to.info_index], is_inside = is_own(to.target);
    if (has_info && copy_from_program(&info, arguments[to.info_index], SENT_INFO_SIZE))
        return -EFAULT;
    siginfo_t sent = own_signal_info(info.si_signo, info.si_code);
    info.si_signo = to.signal;

    /* Linux lets only the process itself claim a code of the kernel's. */
    bool can_arrive = to.signal >= 1 && to.signal <= SIGNAL_COUNT &&
                      !(signal_bit(to.signal) & UNBLOCKABLE_SIGNALS) &&
                      (is_inside || !has_info || (info.si_code < 0 && info.si_code != SI_TKILL));
    bool has_record = can_arrive && (has_info || signal_needs_record(to.signal));
    uint64_t token = has_info ? new_signal_token() : 0;
    long receivers = has_record && is_inside;
    if (receivers)
        expect_signal(&info, to.tid, token);
    else if (has_record && to.target != UNKNOWN_TARGET)
        receivers = post_signal_note(&info, to.target, to.tid, token);
    if (receivers < 0)
        return -EAGAIN;

    /* The host may lie that the receiver is a stranger, so under `locked` one gets no value. */
    bool is_withheld =
        info.si_ptr && (policy_has(POLICY_LOCKED) || may_be_address((uint64_t)info.si_ptr));
    sent.si_ptr = receivers ? (void *)token : is_withheld ? NULL : info.si_ptr;
    uint64_t copies[6];
    memcpy(copies, arguments, sizeof copies);
    if (has_info)
        copies[to.info_index] = (uint64_t)&sent;
    /* Never restarted, since each start leaves a record. */
    long result = forward_syscall_with(number, copies, FORWARD_RUNTIME_POINTERS | FORWARD_INTERNAL);
    sent.si_signo = to.signal;
    if (result < 0 && has_record && is_inside)
        withdraw_signal(&sent, to.tid);
    if (result == 0 && can_arrive && is_withheld && !receivers && !kinship_of(to.target))
        report("signal %d went without its value, since its receiver is outside the enclave",
               to.signal);
    return result;
}

static bool is_signal(uint64_t argument) {
    return (int)argument >= 1 && (int)argument <= SIGNAL_COUNT;
}

/* Only kill gives a meaning to an id that is not positive. */
static int one_process(uint64_t id) {
    return (int)id > 0 ? (int)id : UNKNOWN_TARGET;
}

SYSCALL_HANDLER(kill) {
    int target = (int)arguments[0], signal = (int)arguments[1];
    if (target == current_thread()->tid && current_process()->threads->count == 1 &&
        is_signal(signal) && deliver_to_self(signal, SI_USER))
        return 0;
    return send(__NR_kill, arguments, (struct sending){.target = target, .signal = signal});
}

static long send_to_thread(uint64_t number, const uint64_t arguments[6], struct sending to) {
    if (to.tid == current_thread()->tid && is_signal(to.signal) &&
        (number == __NR_tkill || to.target == current_process()->pid) &&
        deliver_to_self(to.signal, SI_TKILL))
        return 0;
    return send(number, arguments, to);
}

SYSCALL_HANDLER(tkill) {
    struct sending to = {one_process(arguments[0]), (int)arguments[0], (int)arguments[1], 0};
    return send_to_thread(__NR_tkill, arguments, to);
}

SYSCALL_HANDLER(tgkill) {
    struct sending to = {one_process(arguments[0]), (int)arguments[1], (int)arguments[2], 0};
    return send_to_thread(__NR_tgkill, arguments, to);
}

SYSCALL_HANDLER(rt_sigqueueinfo) {
    struct sending to = {one_process(arguments[0]), 0, (int)arguments[1], 2};
    return send(__NR_rt_sigqueueinfo, arguments, to);
}

SYSCALL_HANDLER(rt_tgsigqueueinfo) {
    struct sending to = {one_process(arguments[0]), (int)arguments[1], (int)arguments[2], 3};
    return send(__NR_rt_tgsigqueueinfo, arguments, to);
}

long signals_note_pidfd(long fd, int pid) {
    struct file *file = fd >= 0 ? descriptor_identity((int)fd) : NULL;
    if (file)
        file->pid = pid;
    file_release(file);
    return fd;
}

SYSCALL_HANDLER(pidfd_open) {
    return signals_note_pidfd(forward_syscall(__NR_pidfd_open, arguments), (int)arguments[0]);
}

SYSCALL_HANDLER(pidfd_send_signal) {
    struct file *file = descriptor_identity((int)arguments[0]);
    int pid = file ? file->pid : 0, flags = (int)arguments[3];
    file_release(file);
    struct sending to = {one_process(pid), flags & PIDFD_SIGNAL_THREAD ? pid : 0, (int)arguments[1],
                         2};
    if (pid > 0 && flags & PIDFD_SIGNAL_PROCESS_GROUP)
        to.target = -pid;
    return send(__NR_pidfd_send_signal, arguments, to);
}
