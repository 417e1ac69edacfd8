/* The start of a recording or a replay, and of each of its threads. */
#include "audit/advice.h"
#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/clocks.h"
#include "audit/descriptors.h"
#include "audit/machine.h"
#include "audit/processor/processor.h"
#include "audit/threads.h"
#include "base/signal_mask.h"
#include "enclave/boot.h"
#include "enclave/settings.h"
#include "serve/interposer.h"

#define STANDARD_STREAM_COUNT 3
/* A umask with more would let the host make the server's own files unreadable to it. */
#define OTHERS_PERMISSIONS 0077

struct audit audit;

/* All of the boot record that is neither constant nor in the description of the start. */
struct advised_boot {
    uint64_t uid, euid, gid, egid;
    uint64_t highest_processor, umask;
    struct clock_sample clock;
    struct rlimit64 limits[RLIM_NLIMITS];
    uint8_t seed[PROCESSOR_SEED_SIZE];
};

static enum hidden_handle adopt_next(const char **descriptors) {
    hidden_lock();
    long handle = hidden_adopt_channel((int)take_listed_number(descriptors));
    hidden_unlock();
    if (handle < 0) {
        fail("cannot keep the audit's descriptors: %s; raise `ulimit -n`", error_text(handle));
    }
    return handle;
}

/* Both modes hide as many descriptors, so that they leave the server the same numbers. */
static void read_audit_settings(void) {
    const char *descriptors = environment_value("SGXREWRITE_AUDIT");
    if (!descriptors) {
        fail("this loader is a part of `sgxrewrite audit`, and does not run by itself");
    }
    audit.folder = environment_value("SGXREWRITE_AUDIT_FOLDER");
    audit.is_replaying = !audit.folder;
    processor_read_sites((int)take_listed_number(&descriptors));
    audit.advice = adopt_next(&descriptors);
    audit.trace = adopt_next(&descriptors);
    audit.verdict = adopt_next(&descriptors);
}

/* server.py puts the loader's own variables first. */
static char **without_settings(char **environment) {
    while (*environment && starts_with(*environment, SETTING_PREFIX)) {
        environment++;
    }
    return environment;
}

static void exchange_boot(struct untrusted_boot *boot) {
    struct advised_boot given = {boot->uid,
                                 boot->euid,
                                 boot->gid,
                                 boot->egid,
                                 boot->highest_processor,
                                 host_syscall(__NR_umask, 0),
                                 .clock = boot->clock};
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        host_syscall(__NR_getrlimit, resource, &given.limits[resource]);
    }
    host_syscall(__NR_getrandom, given.seed, sizeof given.seed, 0);
    advised_bytes(ADVICE_BOOT, &given, sizeof given);
    processor_start(given.seed);
    host_syscall(__NR_umask, given.umask & OTHERS_PERMISSIONS);
    memcpy(server_limits, given.limits, sizeof server_limits);
    clocks_start(&given.clock);
    boot->uid = given.uid;
    boot->euid = given.euid;
    boot->gid = given.gid;
    boot->egid = given.egid;
    boot->highest_processor = given.highest_processor;
    boot->stack_limit = given.limits[RLIMIT_STACK].rlim_cur;
    /* It has no TSC, so the enclave asks for the time whenever it needs it. */
    boot->clock = clocks_at(given.clock.monotonic_nanoseconds);
    boot->ignored_signals = boot->signal_mask = 0;
}

const struct untrusted_boot *prepare_boot(char **arguments, char **environment) {
    read_audit_settings();
    advice_open();
    arrivals_start();
    baton_start(current_thread());
    server_thread_add(current_thread());
    for (int fd = 0; fd < STANDARD_STREAM_COUNT; fd++) {
        descriptor_add(fd, STANDARD_STREAM, false);
    }
    static struct untrusted_boot boot;
    boot = *boot_for_program(arguments, without_settings(environment));
    exchange_boot(&boot);
    return &boot;
}

void thread_begins(struct host_thread *thread) {
    set_signal_mask(~ALWAYS_RELAYED_SIGNALS);
    if (thread->entry_code == ENTER_THREAD) {
        baton_take(thread);
    }
    thread->shared->tid = server_thread_of(thread)->id;
}
