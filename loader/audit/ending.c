#include "audit/ending.h"

#include "audit/advice.h"
#include "audit/audit.h"
#include "host/finish.h"
#include "host/signals.h"

static void finish(void) {
    if (audit.is_replaying) {
        advice_expect_end();
    }
    advice_close();
    process_finish(current_process());
}

void end_with_status(int status) {
    finish();
    for (;;) {
        host_syscall(__NR_exit_group, status);
    }
}

void end_by_signal(int signal) {
    finish();
    die_of_signal(signal);
}
