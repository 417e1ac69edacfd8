#include "audit/arrivals.h"

#include <linux/time_types.h>

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/signals.h"
#include "audit/verdict.h"

/* The loader raises the first two where the program has earned them. The others stop the process,
 * or cannot be caught, or are the model's. */
#define IGNORED (SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ))
#define CAUGHT                                                                                     \
    ~(IGNORED | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU) |                  \
      SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGKILL) | ALWAYS_RELAYED_SIGNALS)

/* The start of a siginfo: the number, the code, the sender or timer, and the value. */
#define RECORDED_SIZE 32

static uint64_t arrived;
static siginfo_t latest[SIGNAL_COUNT + 1];

void return_from_arrival(void);
__asm__(".text\n"
        "return_from_arrival:\n"
        "    mov $15, %eax\n" /* rt_sigreturn */
        "    syscall\n");

static void note_arrival(int signal, const siginfo_t *info) {
    if (signal != ROUSING_SIGNAL) {
        latest[signal] = *info;
        __atomic_or_fetch(&arrived, SIGNAL_BIT(signal), __ATOMIC_RELEASE);
    }
}

void arrivals_start(void) {
    const struct sigaction ignoring = {.sa_handler = SIG_IGN};
    const struct sigaction noting = {.sa_handler = (__sighandler_t)(void *)note_arrival,
                                     .sa_flags = SA_SIGINFO | SA_RESTORER,
                                     .sa_restorer = return_from_arrival,
                                     .sa_mask = ALL_SIGNALS};
    for (int signal = 1; signal <= SIGNAL_COUNT; signal++) {
        if (SIGNAL_BIT(signal) & (CAUGHT | IGNORED)) {
            host_syscall(__NR_rt_sigaction, signal,
                         SIGNAL_BIT(signal) & CAUGHT ? &noting : &ignoring, 0, sizeof(uint64_t));
        }
    }
}

bool look_for_arrivals(void) {
    siginfo_t info = {};
    long signal = host_syscall(__NR_rt_sigtimedwait, &(uint64_t){CAUGHT}, &info,
                               &(struct __kernel_timespec){}, sizeof(uint64_t));
    if (signal > 0) {
        note_arrival((int)signal, &info);
    }
    return __atomic_load_n(&arrived, __ATOMIC_RELAXED);
}

static void admit(siginfo_t info) {
    advised_bytes(ADVICE_SIGNAL, &info, RECORDED_SIZE);
    if (info.si_signo < 1 || info.si_signo > SIGNAL_COUNT ||
        !(SIGNAL_BIT(info.si_signo) & CAUGHT)) {
        unfaithful("the advice has a signal that the recorder never takes");
    }
    make_pending(&info, WHOLE_PROCESS);
}

void exchange_arrivals(void) {
    while (audit.is_replaying && advice_next_kind() == ADVICE_SIGNAL) {
        admit((siginfo_t){});
    }
    if (audit.is_replaying || !__atomic_load_n(&arrived, __ATOMIC_RELAXED)) {
        return;
    }
    for (uint64_t left = __atomic_exchange_n(&arrived, 0, __ATOMIC_ACQUIRE); left;
         left &= left - 1) {
        siginfo_t info = {};
        memcpy(&info, &latest[__builtin_ctzll(left) + 1], RECORDED_SIZE);
        admit(info);
    }
}
