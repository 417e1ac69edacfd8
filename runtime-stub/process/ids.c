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

static long own_id(uint64_t number, const uint32_t *id) {
    if (current_process()->entered_user_namespace)
        return forward_syscall(number, (uint64_t[6]){});
    return *id;
}

static long own_ids(uint64_t number, const uint64_t arguments[6], const struct ids *own) {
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

static long change_ids(uint64_t number, const uint64_t arguments[6], struct ids *own) {
    long error = forward_syscall(number, arguments);
    if (error)
        return error;
    struct ids set = follows_host() ? hosts_ids(own) : asked_ids(number, arguments, own);
    *own = (struct ids){set.real == UNCHANGED ? own->real : set.real,
                        set.effective == UNCHANGED ? own->effective : set.effective,
                        set.saved == UNCHANGED ? own->saved : set.saved};
    return 0;
}

static long change_namespaces(uint64_t number, const uint64_t arguments[6], uint64_t kinds) {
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

SYSCALL_HANDLER(getuid) {
    return own_id(__NR_getuid, &current_process()->users.real);
}

SYSCALL_HANDLER(geteuid) {
    return own_id(__NR_geteuid, &current_process()->users.effective);
}

SYSCALL_HANDLER(getgid) {
    return own_id(__NR_getgid, &current_process()->groups.real);
}

SYSCALL_HANDLER(getegid) {
    return own_id(__NR_getegid, &current_process()->groups.effective);
}

SYSCALL_HANDLER(getresuid) {
    return own_ids(__NR_getresuid, arguments, &current_process()->users);
}

SYSCALL_HANDLER(getresgid) {
    return own_ids(__NR_getresgid, arguments, &current_process()->groups);
}

SYSCALL_HANDLER(setuid) {
    return change_ids(__NR_setuid, arguments, &current_process()->users);
}

SYSCALL_HANDLER(setgid) {
    return change_ids(__NR_setgid, arguments, &current_process()->groups);
}

SYSCALL_HANDLER(setreuid) {
    return change_ids(__NR_setreuid, arguments, &current_process()->users);
}

SYSCALL_HANDLER(setregid) {
    return change_ids(__NR_setregid, arguments, &current_process()->groups);
}

SYSCALL_HANDLER(setresuid) {
    return change_ids(__NR_setresuid, arguments, &current_process()->users);
}

SYSCALL_HANDLER(setresgid) {
    return change_ids(__NR_setresgid, arguments, &current_process()->groups);
}

SYSCALL_HANDLER(unshare) {
    return change_namespaces(__NR_unshare, arguments, arguments[0]);
}

SYSCALL_HANDLER(setns) {
    return change_namespaces(__NR_setns, arguments, (uint32_t)arguments[1] ?: UINT64_MAX);
}
