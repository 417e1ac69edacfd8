/* Resource limits. Those on memory stay inside, since on the host they would hit the loader. */

#include "boundary/ocall.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"
#include "state/process.h"

static struct kept_limit *kept_limit(int resource) {
    bool is_kept = resource == RLIMIT_DATA || resource == RLIMIT_STACK || resource == RLIMIT_AS ||
                   (resource == RLIMIT_NOFILE && policy_has(POLICY_LOCKED));
    return is_kept ? &current_process()->limits[resource] : NULL;
}

/* The host's hard limit stays as high as it was. The image's files can then still be opened when
 * clients have used up all that a server allows itself. */
static long limit_host_descriptors(struct resource_limit wanted) {
    struct resource_limit now;
    long error = host_call(__NR_prlimit64, 0, RLIMIT_NOFILE, 0, (uint64_t)&now);
    wanted.hard = error ? wanted.hard : larger(wanted.hard, now.hard);
    return host_call(__NR_prlimit64, 0, RLIMIT_NOFILE, (uint64_t)&wanted);
}

static long exchange_limit(int pid, int resource, uint64_t new_address, uint64_t old_address) {
    struct kept_limit *limit = kept_limit(resource);
    if (!limit || (pid && pid != current_process()->pid && pid != current_thread()->tid))
        return forward_syscall(__NR_prlimit64,
                               (uint64_t[6]){pid, resource, new_address, old_address});
    if (!limit->known) {
        /* With a low limit, the host could choose which library or trusted file fails to map. */
        bool asks_host =
            (resource != RLIMIT_AS && resource != RLIMIT_DATA) || !policy_has(POLICY_LOCKED);
        limit->value = (struct resource_limit){RLIM64_INFINITY, RLIM64_INFINITY};
        long error =
            asks_host ? host_call(__NR_prlimit64, 0, resource, 0, (uint64_t)&limit->value) : 0;
        if (error)
            return error;
        limit->known = true;
    }
    struct resource_limit old = limit->value;
    struct resource_limit wanted;
    if (new_address) {
        if (copy_from_program(&wanted, new_address, sizeof wanted))
            return -EFAULT;
        if (wanted.soft > wanted.hard)
            return -EINVAL;
        if (wanted.hard > old.hard && !ocall(OCALL_MAY_RAISE_LIMITS, 0, 0, 0))
            return -EPERM;
        long error = resource == RLIMIT_NOFILE ? limit_host_descriptors(wanted) : 0;
        if (error)
            return error;
        limit->value = wanted;
    }
    return old_address ? copy_to_program(old_address, &old, sizeof old) : 0;
}

SYSCALL_HANDLER(prlimit64) {
    return exchange_limit((int)arguments[0], (int)arguments[1], arguments[2], arguments[3]);
}

SYSCALL_HANDLER(getrlimit) {
    return arguments[1] ? exchange_limit(0, (int)arguments[0], 0, arguments[1]) : -EFAULT;
}

SYSCALL_HANDLER(setrlimit) {
    return arguments[1] ? exchange_limit(0, (int)arguments[0], arguments[1], 0) : -EFAULT;
}
