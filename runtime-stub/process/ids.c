/* The process's own ids, answered inside. The host says whether a change has succeeded. Under
 * `locked` the ids are then what the program asked for, and otherwise they are read again. */
#include <linux/sched.h>

#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"
#include "state/process.h"

#define UNCHANGED UINT32_MAX

static bool follows_host(void) {
    return current_process()->entered_user_namespace || !policy_has(POLICY_LOCKED);
}

static struct ids hosts_ids(const struct ids *own) {
    struct ids told = *own;
    host_call(own == &current_process()->users ? __NR_getresuid : __NR_getresgid,
              (uint64_t)&told.real, (uint64_t)&told.effective, (uint64_t)&told.saved);
    return told;
}

/* The user ids or the group ids, whichever the call is about. */
static struct ids *ids_for(uint64_t number) {
    bool is_for_groups = number == __NR_getgid || number == __NR_getegid ||
                         number == __NR_getresgid || number == __NR_setgid ||
                         number == __NR_setregid || number == __NR_setresgid;
    return is_for_groups ? &current_process()->groups : &current_process()->users;
}

SYSCALL_HANDLER(getuid) {
    if (current_process()->entered_user_namespace)
        return forward_syscall(number, (uint64_t[6]){});
    bool is_real = number == __NR_getuid || number == __NR_getgid;
    return is_real ? ids_for(number)->real : ids_for(number)->effective;
}

SYSCALL_HANDLER(getresuid) {
    const struct ids *own = ids_for(number);
    if (follows_host())
        return forward_syscall(number, arguments);
    return copy_to_program(arguments[0], &own->real, sizeof own->real)
               ?: copy_to_program(arguments[1], &own->effective, sizeof own->effective)
               ?: copy_to_program(arguments[2], &own->saved, sizeof own->saved);
}

/* What a call that has succeeded has set, by Linux's rules. */
static struct ids asked_ids(uint64_t number, const uint64_t arguments[6], const struct ids *own) {
    uint32_t first = arguments[0], second = arguments[1];
    if (number == __NR_setresuid || number == __NR_setresgid)
        return (struct ids){first, second, arguments[2]};
    if (number == __NR_setreuid || number == __NR_setregid) {
        bool saves = first != UNCHANGED || (second != UNCHANGED && second != own->real);
        uint32_t effective = second == UNCHANGED ? own->effective : second;
        return (struct ids){first, second, saves ? effective : UNCHANGED};
    }
    /* Without the capability, of which only the host knows, setuid can take up the real or the
     * saved id, and leaves those two as they are. */
    struct ids told = hosts_ids(own);
    if ((first == own->real || first == own->saved) && told.real == own->real &&
        told.saved == own->saved)
        return (struct ids){UNCHANGED, first, UNCHANGED};
    return (struct ids){first, first, first};
}

SYSCALL_HANDLER(setuid) {
    struct ids *own = ids_for(number);
    long error = forward_syscall(number, arguments);
    if (error)
        return error;
    struct ids set = follows_host() ? hosts_ids(own) : asked_ids(number, arguments, own);
    *own = (struct ids){set.real == UNCHANGED ? own->real : set.real,
                        set.effective == UNCHANGED ? own->effective : set.effective,
                        set.saved == UNCHANGED ? own->saved : set.saved};
    return 0;
}

SYSCALL_HANDLER(unshare) {
    uint64_t kinds = number == __NR_unshare ? arguments[0] : (uint32_t)arguments[1] ?: UINT64_MAX;
    struct process *process = current_process();
    long result = forward_syscall(number, arguments);
    process->entered_user_namespace |= result == 0 && kinds & CLONE_NEWUSER;
    process->forks_into_pid_namespace |= result == 0 && kinds & CLONE_NEWPID;
    if (result == 0 && follows_host()) {
        process->users = hosts_ids(&process->users);
        process->groups = hosts_ids(&process->groups);
    }
    return result;
}

SYSCALL_HANDLER(getpid) {
    return current_process()->pid;
}
