#include "audit/verdict.h"

#include "audit/audit.h"

struct verdict verdict;

static void report(const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        long result = UNINTERRUPTED(
            hidden_call(__NR_write, audit.verdict, (uint64_t)bytes + done, size - done, 0));
        if (result <= 0) {
            fail("cannot report the verdict: %s", error_text(result));
        }
        done += result;
    }
}

[[noreturn]] static void leave(void) {
    for (;;) {
        host_syscall(__NR_exit_group, 0);
    }
}

void unfaithful(const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    format_list(verdict.cause, sizeof verdict.cause, text, arguments);
    va_end(arguments);
    report(&verdict, sizeof verdict);
    leave();
}

void faithful_but_for(const struct doubt *doubt, const void *bytes, size_t size) {
    verdict.is_faithful = true;
    report(&verdict, sizeof verdict);
    report(doubt, doubt ? sizeof *doubt : 0);
    report(bytes, size);
    leave();
}

void faithful(void) {
    faithful_but_for(NULL, NULL, 0);
}
