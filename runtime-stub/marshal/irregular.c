/* Calls whose shape depends on more than their arguments, which the table cannot say. */
#include <linux/capability.h>
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/sem.h>

#include "marshal/call.h"
#include "policy/network.h"
#include "policy/policy.h"

#define SPLICE_FLAGS 0xf
#define SPLICE_F_NONBLOCK 0x2

/* The header's version says how many sets follow. */
SYSCALL_HANDLER(capget) {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    if (copy_from_program(&header, arguments[0], sizeof header))
        return -EFAULT;
    uint32_t version = header.version;
    size_t size = version == _LINUX_CAPABILITY_VERSION_1 ? sizeof sets[0] : sizeof sets;
    bool has_sets =
        number == __NR_capget ? arguments[1] : !copy_from_program(sets, arguments[1], size);
    uint64_t copies[6] = {(uint64_t)&header, has_sets ? (uint64_t)sets : 0};
    long result = forward_syscall_with(number, copies, FORWARD_RUNTIME_POINTERS);
    if (header.version != version && copy_to_program(arguments[0], &header.version, sizeof version))
        return -EFAULT;
    if (number == __NR_capget && result == 0 && has_sets)
        return copy_to_program(arguments[1], sets, size);
    return result;
}

SYSCALL_HANDLER(semctl) {
    uint64_t sized[6] = {arguments[0], arguments[1], arguments[2], arguments[3]};
    if ((int)arguments[2] == GETALL || (int)arguments[2] == SETALL) {
        struct semid64_ds status;
        long error = host_call(__NR_semctl, arguments[0], 0, IPC_STAT, (uint64_t)&status);
        if (error < 0)
            return error;
        sized[4] = status.sem_nsems;
    }
    return forward_syscall(__NR_semctl, sized);
}

SYSCALL_HANDLER(vmsplice) {
    uint64_t fd = arguments[0];
    if ((uint32_t)arguments[3] & ~SPLICE_FLAGS)
        return -EINVAL;
    long pipe_size = forward_syscall(__NR_fcntl, (uint64_t[6]){fd, F_GETPIPE_SZ});
    long flags =
        pipe_size < 0 ? pipe_size : forward_syscall(__NR_fcntl, (uint64_t[6]){fd, F_GETFL});
    if (flags < 0)
        return flags;
    uint64_t stand_in = (flags & O_ACCMODE) == O_RDONLY ? __NR_preadv2 : __NR_pwritev2;
    uint64_t transfer[6] = {fd, arguments[1], arguments[2], -1, 0, RWF_NOWAIT};
    /* Like the real call, a write takes what fits and waits only while the pipe is full. */
    long result = forward_syscall(stand_in, transfer);
    if (result != -EOPNOTSUPP && (result != -EAGAIN || arguments[3] & SPLICE_F_NONBLOCK))
        return result;
    transfer[5] = 0;
    return forward_syscall(stand_in, transfer);
}

/* listen gives an unbound socket a port of the kernel's choice, so the policy must allow that as it
 * would a bind. */
SYSCALL_HANDLER(listen) {
    uint8_t address[SOCKET_ADDRESS_CAPACITY] = {};
    uint32_t size = sizeof address;
    long error = 0;
    if (!policy_has(POLICY_ANY_LISTEN))
        error = host_call(__NR_getsockname, arguments[0], (uint64_t)address, (uint64_t)&size)
                    ?: policy_check_implied_bind(address, sizeof address);
    return error ?: forward_syscall(__NR_listen, arguments);
}
