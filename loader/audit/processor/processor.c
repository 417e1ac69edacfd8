/* Joins this folder and preemption/ to the model's hooks. */
#include "audit/processor/processor.h"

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

void processor_start(const uint8_t seed[PROCESSOR_SEED_SIZE], const void *sites, size_t size) {
    const char *missing = missing_feature();
    if (missing) {
        fail("%s: this processor lacks %s, which every audited server is shown; use a machine "
             "with x86-64-v3 and AES-NI",
             audit.is_replaying ? "cannot tell whether the run was faithful" : "cannot record",
             missing);
    }
    random_start(seed);
    sites_start(sites, size);
    model.xfrm = AUDITED_XFRM;
    model_hooks = (struct model_hooks){
        .cpuid = fixed_cpuid,
        .before_entry = preemption_before_entry,
        .take_signal = take_signal,
        .note_code = note_code,
        .note_access = preemption_note_access,
        .note_new_page = preemption_note_new_page,
    };
}
