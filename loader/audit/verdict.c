#include "audit/verdict.h"

#include "audit/audit.h"

struct verdict verdict;

static struct {
    const struct doubt *doubt;
    const struct iovec *pieces;
    size_t count;
} announced;

void verdict_doubt(const struct doubt *doubt, const struct iovec *pieces, size_t count) {
    announced = (typeof(announced)){doubt, pieces, count};
}

static void report(const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        long result =
            hidden_call(__NR_write, audit.verdict, (uint64_t)bytes + done, size - done, 0);
        if (result <= 0) {
            fail("cannot report the verdict: %s", error_text(result));
        }
        done += result;
    }
}

[[noreturn]] static void conclude(void) {
    report(&verdict, sizeof verdict);
    if (verdict.is_faithful && announced.doubt) {
        report(announced.doubt, sizeof *announced.doubt);
        for (size_t i = 0; i < announced.count; i++) {
            report(announced.pieces[i].iov_base, announced.pieces[i].iov_len);
        }
    }
    for (;;) {
        host_syscall(__NR_exit_group, 0);
    }
}

void unfaithful(const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    format_list(verdict.cause, sizeof verdict.cause, text, arguments);
    va_end(arguments);
    conclude();
}

void faithful(void) {
    verdict.is_faithful = true;
    conclude();
}
