#include "audit/ending.h"

#include "audit/advice.h"
#include "audit/audit.h"
#include "audit/verdict.h"
#include "host/finish.h"
#include "host/signals.h"

static void finish(bool has_stopped) {
    if (audit.is_replaying) {
        verdict.has_stopped = has_stopped;
        advice_expect_end();
    }
    advice_close();
    process_finish(current_process());
}

void end_with_status(int status) {
    finish(status != LOADER_FAILURE_STATUS);
    for (;;) {
        host_syscall(__NR_exit_group, status);
    }
}

void end_by_signal(int signal) {
    finish(signal == SIGTERM);
    die_of_signal(signal);
}
