#include "audit/machine.h"

#include <asm/siginfo.h>
#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <linux/sysinfo.h>
#include <linux/time.h>
#include <linux/times.h>
#include <linux/utsname.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/descriptors.h"
#include "audit/threads.h"
#include "audit/verdict.h"

#define CAPABILITY_SETS_SIZE 24
#define CLOCK_TYPE_BITS 3 /* the rest of a negative clock is an id, inverted */

struct rlimit64 server_limits[RLIM_NLIMITS];

static const struct answer {
    uint8_t arguments; /* a bit for each that points to an answer */
    uint16_t size;     /* of each; or of an element, if the result counts them */
    uint8_t capacity;  /* if the result counts them: 1 more than the argument that limits it */
    bool names_id;     /* its first argument is a thread or the process */
} answers[] = {
    [__NR_sysinfo] = {1 << 0, .size = sizeof(struct sysinfo)},
    [__NR_times] = {1 << 0, .size = sizeof(struct tms)},
    [__NR_getrusage] = {1 << 1, .size = sizeof(struct rusage)},
    [__NR_getresuid] = {0b111, .size = sizeof(uint32_t)},
    [__NR_getresgid] = {0b111, .size = sizeof(uint32_t)},
    [__NR_getcpu] = {0b11, .size = sizeof(uint32_t)},
    [__NR_getgroups] = {1 << 1, .size = sizeof(uint32_t), .capacity = 1},
    [__NR_capget] = {1 << 1, .size = CAPABILITY_SETS_SIZE},
    [__NR_sched_getaffinity] = {1 << 2, .size = 1, .capacity = 2, .names_id = true},
    [__NR_sched_getparam] = {1 << 1, .size = sizeof(uint32_t), .names_id = true},
    [__NR_sched_getscheduler] = {.names_id = true},
    [__NR_clock_gettime] = {1 << 1, .size = sizeof(struct __kernel_timespec)},
    [__NR_clock_getres] = {1 << 1, .size = sizeof(struct __kernel_timespec)},
    [__NR_getitimer] = {1 << 1, .size = sizeof(struct __kernel_old_itimerval)},
    [__NR_setitimer] = {1 << 2, .size = sizeof(struct __kernel_old_itimerval)},
    [__NR_timer_create] = {1 << 2, .size = sizeof(uint32_t)},
    [__NR_timer_gettime] = {1 << 1, .size = sizeof(struct __kernel_itimerspec)},
    [__NR_timer_settime] = {1 << 3, .size = sizeof(struct __kernel_itimerspec)},
    [__NR_timerfd_gettime] = {1 << 1, .size = sizeof(struct __kernel_itimerspec)},
    [__NR_timerfd_settime] = {1 << 3, .size = sizeof(struct __kernel_itimerspec)},
};

static long real_id(int id) {
    const struct server_thread *thread = server_thread_with_id(id);
    return thread ? thread->host->tid : 0;
}

static long ask_kernel(const struct call *call, const struct answer *answer) {
    uint64_t sent[6];
    memcpy(sent, call->arguments, sizeof sent);
    int first = (int)sent[0];
    if (answer->names_id) {
        sent[0] = real_id(first);
    } else if ((call->number == __NR_clock_gettime || call->number == __NR_clock_getres) &&
               first < 0) {
        sent[0] = (uint64_t)~real_id(~first >> CLOCK_TYPE_BITS) << CLOCK_TYPE_BITS |
                  (first & ((1 << CLOCK_TYPE_BITS) - 1));
    }
    return run_for_real(&(struct call){.number = call->number, .arguments = sent});
}

CALL(from_advice) {
    static const struct answer none;
    const struct answer *answer = call->number < COUNT_OF(answers) ? &answers[call->number] : &none;
    long result = advised(ADVICE_RESULT, audit.is_replaying ? 0 : ask_kernel(call, answer));
    uint32_t capacity = answer->capacity ? call->arguments[answer->capacity - 1] : 0;
    if (result < LOWEST_ERRNO || (capacity && result > capacity)) {
        unfaithful("the advice gives system call %lu an impossible result", call->number);
    }
    size_t size = answer->size * (answer->capacity ? MIN(result, capacity) : 1);
    for (int i = 0; result >= 0 && answer->arguments >> i; i++) {
        if (answer->arguments >> i & 1 && is_staged(call->arguments[i])) {
            advised_bytes(ADVICE_ANSWER, (void *)call->arguments[i], size);
        }
    }
    return result;
}

CALL(limit) {
    const uint64_t *given = call->arguments;
    if ((uint32_t)given[1] >= RLIM_NLIMITS || ((int)given[0] && (int)given[0] != SERVER_PID)) {
        return (uint32_t)given[1] >= RLIM_NLIMITS ? -EINVAL : -ESRCH;
    }
    struct rlimit64 *limit = &server_limits[(uint32_t)given[1]];
    struct rlimit64 wanted = is_staged(given[2]) ? *(const struct rlimit64 *)given[2] : *limit;
    if (wanted.rlim_cur > wanted.rlim_max || wanted.rlim_max > limit->rlim_max) {
        return wanted.rlim_cur > wanted.rlim_max ? -EINVAL : -EPERM;
    }
    if (is_staged(given[3])) {
        *(struct rlimit64 *)given[3] = *limit;
    }
    *limit = wanted;
    return 0;
}

CALL(uname) {
    static const struct new_utsname names = {"Linux", "localhost", "6.1.0",
                                             "#1",    "x86_64",    "(none)"};
    if (!is_staged(call->arguments[0])) {
        return -EFAULT;
    }
    *(struct new_utsname *)call->arguments[0] = names;
    return 0;
}

CALL(prctl) {
    int option = (int)call->arguments[0];
    if (option == PR_SET_NAME || option == PR_GET_NAME) {
        return run_for_real(call);
    }
    bool has_answer = option == PR_GET_PDEATHSIG || option == PR_GET_CHILD_SUBREAPER;
    return has_answer ? -EINVAL : audit_from_advice(call);
}

/* The server is alone in its session, and has no children. */
CALL(own_process) {
    switch (call->number) {
    case __NR_getppid:
        return 1;
    case __NR_wait4:
    case __NR_waitid:
        return -ECHILD;
    case __NR_getpgid:
    case __NR_getsid:
        return !(int)call->arguments[0] || server_thread_with_id((int)call->arguments[0])
                   ? SERVER_PID
                   : -ESRCH;
    default:
        return SERVER_PID;
    }
}

/* Also timerfd_create. */
CALL(timer_create) {
    if (call->number == __NR_timerfd_create) {
        return descriptor_add(run_for_real(call), TIMER, call->arguments[1] & O_NONBLOCK);
    }
    const sigevent_t *event = (const sigevent_t *)call->arguments[1];
    if (is_staged(call->arguments[1]) && event->sigev_notify & SIGEV_THREAD_ID) {
        return refuse(-EINVAL, "a timer that signals one thread");
    }
    return audit_from_advice(call);
}
