/* The process's own ids, answered inside and read again after a call that changes them. */
#include <linux/sched.h>

#include "marshal/forward.h"
#include "state/process.h"

static void read_ids(uint64_t number, uint32_t *real, uint32_t *effective) {
    uint32_t saved;
    host_call(number, (uint64_t)real, (uint64_t)effective, (uint64_t)&saved);
}

static long own_id(uint64_t number, const uint32_t *id) {
    if (current_process()->entered_user_namespace)
        return forward_syscall(number, (uint64_t[6]){});
    return *id;
}

static long change_ids(uint64_t number, const uint64_t arguments[6]) {
    struct process *process = current_process();
    long result = forward_syscall(number, arguments);
    if (result == 0) {
        read_ids(__NR_getresuid, &process->uid, &process->euid);
        read_ids(__NR_getresgid, &process->gid, &process->egid);
    }
    return result;
}

static long change_namespaces(uint64_t number, const uint64_t arguments[6], uint64_t kinds) {
    long result = change_ids(number, arguments);
    current_process()->entered_user_namespace |= result == 0 && kinds & CLONE_NEWUSER;
    current_process()->forks_into_pid_namespace |= result == 0 && kinds & CLONE_NEWPID;
    return result;
}

SYSCALL_HANDLER(getpid) {
    return current_process()->pid;
}

SYSCALL_HANDLER(getuid) {
    return own_id(__NR_getuid, &current_process()->uid);
}

SYSCALL_HANDLER(geteuid) {
    return own_id(__NR_geteuid, &current_process()->euid);
}

SYSCALL_HANDLER(getgid) {
    return own_id(__NR_getgid, &current_process()->gid);
}

SYSCALL_HANDLER(getegid) {
    return own_id(__NR_getegid, &current_process()->egid);
}

SYSCALL_HANDLER(setuid) {
    return change_ids(__NR_setuid, arguments);
}

SYSCALL_HANDLER(setgid) {
    return change_ids(__NR_setgid, arguments);
}

SYSCALL_HANDLER(setreuid) {
    return change_ids(__NR_setreuid, arguments);
}

SYSCALL_HANDLER(setregid) {
    return change_ids(__NR_setregid, arguments);
}

SYSCALL_HANDLER(setresuid) {
    return change_ids(__NR_setresuid, arguments);
}

SYSCALL_HANDLER(setresgid) {
    return change_ids(__NR_setresgid, arguments);
}

SYSCALL_HANDLER(unshare) {
    return change_namespaces(__NR_unshare, arguments, arguments[0]);
}

SYSCALL_HANDLER(setns) {
    return change_namespaces(__NR_setns, arguments, (uint32_t)arguments[1] ?: UINT64_MAX);
}
