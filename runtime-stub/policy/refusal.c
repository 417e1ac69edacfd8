#include "policy/refusal.h"

#include <linux/limits.h>

#include "boundary/ocall.h"
#include "policy/policy.h"

#define SHOWN_SUBJECT_LIMIT 400

/* Keeps a program that tries again and again from filling stderr. */
static bool was_said_lately(const char *kind, const char *subject) {
    static uint64_t recent[64], said_count;
    uint64_t digest = (uintptr_t)kind;
    for (; *subject; subject++)
        digest = (digest ^ (uint8_t)*subject) * 0x100000001b3; /* FNV-1a */
    for (size_t i = 0; i < COUNT_OF(recent); i++)
        if (__atomic_load_n(&recent[i], __ATOMIC_RELAXED) == digest)
            return true;
    size_t oldest = __atomic_fetch_add(&said_count, 1, __ATOMIC_RELAXED) % COUNT_OF(recent);
    __atomic_store_n(&recent[oldest], digest, __ATOMIC_RELAXED);
    return false;
}

static void log_use(const char *kind, const char *subject) {
    char record[PATH_MAX + 32];
    size_t size = format(record, sizeof record, "%s%c%s", kind, '\0', subject) + 1;
    const char *log = policy_data(policy()->learning_log);
    size_t mark = staging_mark();
    uint64_t untrusted_path = staging_push(log, strlen(log) + 1);
    if (ocall(OCALL_LOG_USE, untrusted_path, staging_push(record, size), size) < 0)
        report("cannot write to %s, so this is left out: %s %s", log, kind, subject);
    staging_release(mark);
}

/* As inside a TOML string, which also keeps a terminal's escapes out of the line. */
static void escape(char *buffer, size_t capacity, const char *text) {
    size_t length = 0;
    for (buffer[0] = '\0'; *text && length + sizeof "\\u0000" < capacity; text++) {
        uint8_t byte = *text;
        if (byte < ' ' || byte == 0x7f)
            length += format(buffer + length, capacity - length, "\\u%04x", byte);
        else
            length += format(buffer + length, capacity - length, "%s%c",
                             byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
}

bool refuse_with_remedy(const struct refusal *refusal, const char *subject, const char *remedy) {
    bool is_learning = policy()->learning_log;
    if (was_said_lately(refusal->kind, subject))
        return is_learning;
    if (is_learning) {
        log_use(refusal->kind, subject);
        return true;
    }
    char shown[SHOWN_SUBJECT_LIMIT], advice[SHOWN_SUBJECT_LIMIT + 128];
    escape(shown, sizeof shown, subject);
    format(advice, sizeof advice, remedy, shown);
    report("refused %s%s%s; %s", refusal->action, shown[0] ? " " : "", shown, advice);
    return false;
}

bool refuse(const struct refusal *refusal, const char *subject) {
    char remedy[128];
    format(remedy, sizeof remedy, "to allow it, add to the manifest: [%s] %s = %s", refusal->table,
           refusal->key, subject ? "[\"%s\"]" : "true");
    return refuse_with_remedy(refusal, subject ? subject : "", remedy);
}
