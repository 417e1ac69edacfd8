/* An honest loader that is slow, by seeded chance, wherever one thread or process hands over to
 * another. It is linked with --wrap for each function here. */
#include <linux/time_types.h>

#include "dice.h"
#include "host/thread.h"
#include "platform/platform.h"

#define LONGEST_DELAY_BITS 11 /* of microseconds */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void __real_serve_ocall(struct host_thread *thread);
void __real_platform_thread_start(void *area, void *data);
void __real_platform_thread_end(void);
void __real_platform_before_exec(void);
void __real_threads_wait_until_others_gone(const struct host_thread *thread);
void __real_lock_from_host(void);

/* The order of magnitude is random, so that both narrow and wide windows are met. */
static void dawdle(uint64_t one_time_in) {
    static uint64_t seed, throws;
    /* Only variables with this prefix reach the loader of a vfork child's exec. */
    if (!seed && !parse_number(environment_value("SGXREWRITE_DAWDLING_SEED") ?: "", &seed))
        fail("set SGXREWRITE_DAWDLING_SEED to a number");
    struct dice dice = {.state = seed << 32 | __atomic_add_fetch(&throws, 1, __ATOMIC_RELAXED)};
    if (!one_in(&dice, one_time_in))
        return;
    uint64_t microseconds = roll(&dice, 2ULL << roll(&dice, LONGEST_DELAY_BITS));
    host_syscall(__NR_nanosleep, &(struct __kernel_timespec){.tv_nsec = microseconds * 1000});
}

static bool hands_over(uint64_t code) {
    static const bool codes[OCALL_CODE_COUNT] = {
        [OCALL_EXIT] = true,          [OCALL_DIE] = true,          [OCALL_THREAD_START] = true,
        [OCALL_THREAD_EXIT] = true,   [OCALL_FORK] = true,         [OCALL_THREAD_INTERRUPT] = true,
        [OCALL_VFORK] = true,         [OCALL_EXEC_ENCLAVE] = true, [OCALL_EXEC_PREPARE] = true,
        [OCALL_EXEC_IN_PLACE] = true, [OCALL_EXEC_HOST] = true,    [OCALL_CHANNEL_CLOSE] = true,
        [OCALL_LOCK_SLEEP] = true,    [OCALL_LOCK_WAKE] = true,
    };
    return code < OCALL_CODE_COUNT && codes[code];
}

void __wrap_serve_ocall(struct host_thread *thread) {
    uint64_t one_time_in = hands_over(thread->shared->code) ? 3 : 200;
    dawdle(one_time_in);
    __real_serve_ocall(thread);
    dawdle(one_time_in);
}

void __wrap_platform_thread_start(void *area, void *data) {
    dawdle(2);
    __real_platform_thread_start(area, data);
}

void __wrap_platform_thread_end(void) {
    __real_platform_thread_end();
    dawdle(2);
}

void __wrap_platform_before_exec(void) {
    dawdle(2);
    __real_platform_before_exec();
}

void __wrap_threads_wait_until_others_gone(const struct host_thread *thread) {
    __real_threads_wait_until_others_gone(thread);
    dawdle(2);
}

void __wrap_lock_from_host(void) {
    __real_lock_from_host();
    dawdle(40);
}
/* NOLINTEND(bugprone-reserved-identifier) */
