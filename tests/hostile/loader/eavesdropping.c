/* Wins if the word SECRET ever lies in a request. If LIAR_NUMBER is set, the first such call after
 * the meeting gets the result LIAR_RESULT, and is not carried out. */
#include "liar.h"

static void look_for_secret(const struct untrusted_thread *shared) {
    static const char secret[] = "SECRET";
    for (size_t at = 0; at + strlen(secret) <= shared->staging_used; at++)
        if (!memcmp((const char *)shared->staging + at, secret, strlen(secret)))
            liar_won("it has read the secret");
}

static void eavesdrop(struct host_thread *thread) {
    static bool is_armed;
    struct untrusted_thread *shared = thread->shared;
    look_for_secret(shared);
    if (is_meeting(thread) && environment_value("LIAR_NUMBER"))
        is_armed = true;
    bool is_syscall = shared->code == OCALL_SYSCALL || shared->code == OCALL_INTERNAL_SYSCALL;
    if (is_armed && is_syscall && shared->number == number_from_environment("LIAR_NUMBER")) {
        is_armed = false;
        shared->result = (int64_t)number_from_environment("LIAR_RESULT");
    } else {
        __real_serve_ocall(thread);
    }
}

const struct behaviour eavesdropping_behaviours[] = {
    {"eavesdrop", eavesdrop, NULL},
    {},
};
