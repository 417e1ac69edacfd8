/* Makes the call that each of the lying loader's seeds stands for, and ends at the first harm. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "syscall_names.h"
#include "trial.h"

static struct trial trial;

int main(void) {
    /* The enclave knows an inherited descriptor to be open only once the program has made it. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(dup(fd), fd);
    for (;;) {
        /* An honest loader fails this, so no made-up call ever reaches a kernel. */
        long seed = syscall(SYS_lseek, MEETING_DESCRIPTOR, &trial, 0);
        if (seed <= 0)
            return 2;
        struct dice dice = {.state = (uint64_t)seed << 32};
        if (!trial_prepare(&trial, seed % SYSCALL_COUNT, &dice))
            continue;
        const uint64_t *arguments = trial.arguments;
        trial.result = syscall((long)trial.number, arguments[0], arguments[1], arguments[2],
                               arguments[3], arguments[4], arguments[5]);
        if (trial.result == -1)
            trial.result = -errno;
        if (trial_verdict(&trial, trial.result))
            _exit(1);
    }
}
