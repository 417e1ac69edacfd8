/* Joins this folder and preemption/ to the model's hooks. */
#include "audit/processor/processor.h"

#include <linux/fs.h>

#include "audit/audit.h"
#include "audit/preemption/preemption.h"
#include "audit/processor/features.h"
#include "audit/processor/random.h"
#include "audit/processor/sites.h"

static bool take_signal(struct interruption *state, int signal, const siginfo_t *info) {
    static bool runtime_is_patched;
    struct sigcontext *registers = state->registers;
    if (preemption_take_signal(state, signal, info)) {
        return true;
    }
    if (!state->thread->inside || signal != SIGSEGV || info->si_code != SI_KERNEL) {
        return false;
    }
    /* The first such trap is the EREPORT with which the runtime starts, just after its check. */
    if (!runtime_is_patched) {
        runtime_is_patched = true;
        patch_runtime_sites();
    }
    if (registers->rip == (uint64_t)random_entry_trap) {
        random_refill();
        registers->rip = (uint64_t)random_entry;
        return true;
    }
    return !state->in_model && emulate_site(registers);
}

static void note_code(uint64_t start, uint64_t end) {
    patch_program_sites(start, end);
    preemption_note_code(start, end);
}

/* This comes before the enclave is built, which fixes its vector state. */
const struct backend_operations *wrap_backend(const struct backend_operations *backend) {
    model.xfrm = AUDITED_XFRM;
    model_hooks = (struct model_hooks){
        .cpuid = fixed_cpuid,
        .before_entry = preemption_before_entry,
        .take_signal = take_signal,
        .note_code = note_code,
        .note_access = preemption_note_access,
        .note_new_page = preemption_note_new_page,
    };
    return backend;
}

void processor_read_sites(int fd) {
    long size = host_syscall(__NR_lseek, fd, 0, SEEK_END);
    long address = size > 0 ? host_syscall(__NR_mmap, 0, size, PROT_READ, MAP_PRIVATE, fd) : size;
    if (address < 0) {
        fail("cannot read the table of instructions: %s; free some memory", error_text(address));
    }
    host_syscall(__NR_close, fd);
    sites_start((const void *)address, size);
}

void processor_start(const uint8_t seed[PROCESSOR_SEED_SIZE]) {
    const char *missing = missing_feature();
    if (missing) {
        fail("%s: this processor lacks %s, which every audited server is shown; use a machine "
             "with x86-64-v3 and AES-NI",
             audit.is_replaying ? "cannot tell whether the run was faithful" : "cannot record",
             missing);
    }
    random_start(seed);
}
