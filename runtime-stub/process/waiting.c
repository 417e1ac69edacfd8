/* wait4 and waitid. A status is the host's word, but whose it is must be possible. */
#include <linux/prctl.h>
#include <linux/wait.h>

#include "boundary/answers.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"
#include "signals/signals.h"
#include "threads/relatives.h"

#define STATUS_NOT_ENDED 0x7f /* these bits are all set if it has stopped or continued */

/* `awaited` is positive if the call named one process. False if the program must not hear of `id`:
 * an honest kernel also reports orphans, and children from before the image started. */
static bool accept_report(uint64_t number, int id, int awaited, int flags, bool is_reaped) {
    bool is_possible = id ? id > 0 && (awaited <= 0 || id == awaited) : flags & WNOHANG;
    require_possible_answer(is_possible, "system call", number, "process");
    enum kinship kinship = kinship_of(id);
    if (is_reaped)
        note_child_reaped(id);
    if (!id || kinship == CHILD || kinship == UNAWAITED_CHILD || !policy_has(POLICY_LOCKED) ||
        (current_process()->adopts_orphans && kinship != ANCESTOR))
        return true;
    report("a wait passed over process %d, which is no child; to hear of orphans, the program "
           "must set PR_SET_CHILD_SUBREAPER",
           id);
    return false;
}

SYSCALL_HANDLER(wait4) {
    enum { STATUS_ARGUMENT = 1 };
    int status = 0;
    uint64_t sent[6] = {arguments[0], (uint64_t)&status, arguments[2], arguments[3]};
    long id = forward_syscall_with(__NR_wait4, sent, FORWARD_RUNTIME_POINTER(STATUS_ARGUMENT));
    if (id < 0)
        return id;
    if (!accept_report(__NR_wait4, (int)id, (int)arguments[0], (int)arguments[2],
                       (status & STATUS_NOT_ENDED) != STATUS_NOT_ENDED))
        return OCALL_NOT_STARTED;
    return id && arguments[1] && copy_to_program(arguments[1], &status, sizeof status) ? -EFAULT
                                                                                       : id;
}

SYSCALL_HANDLER(waitid) {
    enum { INFO_ARGUMENT = 2 };
    siginfo_t info = {};
    int flags = (int)arguments[3], awaited = (int)arguments[0] == P_PID ? (int)arguments[1] : 0;
    uint64_t sent[6] = {arguments[0], arguments[1], (uint64_t)&info, flags, arguments[4]};
    long error = forward_syscall_with(__NR_waitid, sent, FORWARD_RUNTIME_POINTER(INFO_ARGUMENT));
    if (error)
        return error;
    bool is_reaped = info.si_code <= CLD_DUMPED && !(flags & WNOWAIT);
    if (!accept_report(__NR_waitid, info.si_pid, awaited, flags, is_reaped)) {
        if (flags & WNOWAIT) /* or the next wait would report it again */
            host_call(__NR_waitid, P_PID, info.si_pid, 0, (flags & ~WNOWAIT) | WNOHANG);
        return OCALL_NOT_STARTED;
    }
    /* Linux fills in three ints before the padding, and three after it. */
    uint64_t address = arguments[2], size = 3 * sizeof(int);
    if (address && (copy_to_program(address, &info, size) ||
                    copy_to_program(address + offsetof(siginfo_t, si_pid), &info.si_pid, size)))
        return -EFAULT;
    return 0;
}

SYSCALL_HANDLER(prctl) {
    if ((int)arguments[0] == PR_SET_SYSCALL_USER_DISPATCH)
        return user_dispatch_set(arguments[1], arguments[2], arguments[3], arguments[4]);
    long result = forward_syscall(__NR_prctl, arguments);
    if (result == 0 && (int)arguments[0] == PR_SET_CHILD_SUBREAPER)
        current_process()->adopts_orphans |= arguments[1] != 0;
    return result;
}
