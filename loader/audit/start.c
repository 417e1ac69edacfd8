/* The start of a recording or a replay, and of each of its threads. */
#include "audit/advice.h"
#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/trace_reader.h"
#include "enclave/boot.h"
#include "serve/interposer.h"

struct audit audit;

void exchange_arrivals(void) {
}

bool trace_drain(bool (*advice_has_grown)(void)) {
    return advice_has_grown();
}

static enum hidden_handle adopt_next(const char **descriptors) {
    hidden_lock();
    long handle = hidden_adopt_channel((int)take_listed_number(descriptors));
    hidden_unlock();
    if (handle < 0) {
        fail("cannot keep the audit's descriptors: %s; raise `ulimit -n`", error_text(handle));
    }
    return handle;
}

const struct untrusted_boot *prepare_boot(char **arguments, char **environment) {
    const char *descriptors = environment_value("SGXREWRITE_AUDIT");
    if (!descriptors) {
        fail("this loader is a part of `sgxrewrite audit`, and does not run by itself");
    }
    audit.folder = environment_value("SGXREWRITE_AUDIT_FOLDER");
    audit.is_replaying = !audit.folder;
    audit.advice = adopt_next(&descriptors);
    audit.trace = adopt_next(&descriptors);
    audit.verdict = adopt_next(&descriptors);
    advice_open();
    baton_start(current_thread());
    return boot_for_program(arguments, environment);
}
