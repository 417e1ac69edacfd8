#include "files/replacing.h"

#include "boundary/ocall.h"
#include "policy/policy.h"

/* Marks a write that is under way on the host's descriptor `fd`. It lies on its thread's stack. A
 * vfork child makes none, since it has one thread and a table of its own. */
struct claim {
    struct claim *next;
    const struct thread *thread;
    int fd;
};

/* Outside the arena, since the other threads do not live on in a fork child. */
struct lock descriptor_pin;
static struct lock claims_lock;
static struct claim *writes;
static uint32_t suspensions;

bool descriptors_are_guarded(void) {
    const struct files *files = current_files();
    return files->has_stored_files || (files->has_threads && policy_seals_pipes());
}

static bool needs_claims(void) {
    return descriptors_are_guarded() && !current_process()->borrows_enclave;
}

static bool is_suspended(void) {
    return __atomic_load_n(&suspensions, __ATOMIC_SEQ_CST);
}

static bool add_claim(struct claim *claim) {
    SCOPED_LOCK(&claims_lock);
    if (is_suspended() || !descriptor_is_the_hosts(claim->fd))
        return false;
    claim->next = writes;
    writes = claim;
    return true;
}

static void remove_claim(const struct claim *claim) {
    SCOPED_LOCK(&claims_lock);
    struct claim **link = &writes;
    while (*link != claim)
        link = &(*link)->next;
    *link = claim->next;
}

long write_to_host(int fd, uint64_t number, const uint64_t arguments[6], unsigned options) {
    struct claim claim = {.thread = current_thread(), .fd = fd};
    if (needs_claims() && !add_claim(&claim)) {
        for (uint32_t ticket = sleep_ticket(); is_suspended(); ticket = sleep_ticket())
            sleep_until_woken(ticket);
        return OCALL_NOT_STARTED;
    }
    long result = forward_syscall_with(number, arguments, FORWARD_UNHOOKED | options);
    if (needs_claims())
        remove_claim(&claim);
    return result;
}

/* The TCS of a thread that is writing to `fd`, or 0. */
static uint64_t find_writer(int fd) {
    SCOPED_LOCK(&claims_lock);
    const struct claim *claim = writes;
    while (claim && claim->fd != fd)
        claim = claim->next;
    return claim ? thread_tcs_address(claim->thread) : 0;
}

void host_writes_suspend(int fd) {
    static const uint64_t millisecond[2] = {0, 1000000};
    if (!needs_claims())
        return;
    __atomic_add_fetch(&suspensions, 1, __ATOMIC_SEQ_CST);
    for (uint64_t tcs, previous = 0; (tcs = find_writer(fd)); previous = tcs) {
        if (tcs == previous) /* it may be blocked, on a full pipe for one */
            ocall(OCALL_THREAD_INTERRUPT, tcs, 0, 0);
        host_call(__NR_nanosleep, (uint64_t)millisecond);
    }
}

void host_writes_resume(void) {
    if (needs_claims() && __atomic_sub_fetch(&suspensions, 1, __ATOMIC_SEQ_CST) == 0)
        wake_sleepers();
}
