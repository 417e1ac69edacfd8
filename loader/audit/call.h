/* A system call of the enclave's. Its pointers lie in the staging area. */
#pragma once
#include "host/thread.h"

struct call {
    struct host_thread *thread;
    uint64_t number;
    const uint64_t *arguments;
    bool is_internal;     /* the runtime's own, which no signal interrupts */
    uint64_t signal_mask; /* while it waits */
};

typedef long call_server(struct call *call);

/* Defines or declares a call_server. */
#define CALL(name) long audit_##name([[maybe_unused]] struct call *call)

/* Gives the call to the kernel as it is. It must not block. */
static inline long run_for_real(const struct call *call) {
    const uint64_t *given = call->arguments;
    return host_syscall((long)call->number, given[0], given[1], given[2], given[3], given[4],
                        given[5]);
}

/* The runtime stages a bad pointer of the program's as a low address. */
static inline bool is_staged(uint64_t address) {
    return address >= LOWEST_PAGE;
}

/* The lowest that advice may give: below it lie OCALL_NOT_STARTED and its kin. */
#define LOWEST_ERRNO (-EHWPOISON)

#define REFUSAL "refused, since an audit could not replay it: "
/* Tells the user, once for each `what`, and returns `error`. */
long refuse(long error, const char *what);
