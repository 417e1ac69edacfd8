/* The modelled processor, its settings, and its place behind the platform interface. */
#include <linux/prctl.h>

#include "sim/model.h"
#include "sim/sim.h"

#define DEFAULT_INTERRUPT_PERIOD 200
#define DEFAULT_RACE_PERIOD 1000
#define DEFAULT_PINNED_LIMIT 16384 /* 64 MiB, most of what a small machine has for enclaves */
#define SGX1_SIZE_LIMIT_BITS 36    /* as on the client processors that have only SGX1 */
#define SGX2_SIZE_LIMIT_BITS 47

struct model_settings model;
struct model_hooks model_hooks;

/* Asked for once, since CPUID is slow in a virtual machine. */
static uint32_t extended_features[4];

/* The host's FS base. It is the same in all threads, since no C library makes them. */
static uint64_t host_fs;

static uint64_t number_setting(const char *name, uint64_t value) {
    const char *text = environment_value(name);
    if (text && *text && !parse_number(text, &value))
        fail("%s is `%s`; set it to a whole number", name, text);
    return value;
}

static bool models_sgx2(void) {
    const char *name = environment_value("SGXREWRITE_SIM_PROCESSOR");
    if (!name || !*name || strcmp(name, "sgx2") == 0)
        return true;
    if (strcmp(name, "sgx1") != 0)
        fail("SGXREWRITE_SIM_PROCESSOR is `%s`; set it to sgx1 or sgx2", name);
    return false;
}

bool switched_off(const char *feature) {
    const char *list = environment_value("SGXREWRITE_STRICT_WITHOUT");
    for (; list && *list; list++)
        if (starts_with(list, feature))
            return true;
    return false;
}

uint64_t enclave_size_limit(void) {
    return 1ULL << (model.sgx2 ? SGX2_SIZE_LIMIT_BITS : SGX1_SIZE_LIMIT_BITS);
}

void charge_transition(void) {
    if (!model.transition_cycles)
        return;
    uint64_t start = __builtin_ia32_rdtsc();
    while (__builtin_ia32_rdtsc() - start < model.transition_cycles) {
    }
}

static void describe_sgx(uint32_t subleaf, uint32_t registers[4]) {
    memset(registers, 0, 4 * sizeof *registers);
    if (subleaf == SGX_FEATURES_SUBLEAF) {
        registers[EAX] = model.sgx2 ? CPUID_SGX1 | CPUID_SGX2 : CPUID_SGX1;
        registers[EBX] = model.miscselect;
        registers[EDX] = __builtin_ctzll(enclave_size_limit()) << SGX_SIZE_LIMIT_SHIFT;
    } else if (subleaf == SGX_ATTRIBUTES_SUBLEAF) {
        registers[EAX] = MODEL_ATTRIBUTES;
        registers[ECX] = model.xfrm;
    }
}

static void model_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
    if (leaf == CPUID_SGX_LEAF) {
        describe_sgx(subleaf, registers);
    } else if (model_hooks.cpuid) {
        model_hooks.cpuid(leaf, subleaf, registers);
    } else if (leaf == CPUID_MORE_FEATURES_LEAF && subleaf == 0) {
        memcpy(registers, extended_features, sizeof extended_features);
        registers[EBX] |= CPUID_7_EBX_SGX;
        registers[ECX] |= CPUID_7_ECX_LAUNCH_CONTROL;
    } else {
        untrapped_cpuid(leaf, subleaf, registers);
    }
}

static void thread_start(struct platform_thread *platform) {
    struct model_thread *thread = (struct model_thread *)platform;
    memset(&thread->inside, 0, offsetof(struct model_thread, deferred) - THREAD_INSIDE);
    thread->host_fs = host_fs;
    /* System calls stay allowed where the host's code lies. That is above the largest enclave,
     * unless the machine is set to the old layout of memory, where only smaller ones fit. */
    bool lies_low = (uint64_t)thread_start < SGX2_ENCLAVE_SIZE;
    uint64_t host_start = lies_low ? SGX2_ENCLAVE_SIZE / 2 : SGX2_ENCLAVE_SIZE;
    long result = host_syscall(__NR_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON,
                               host_start, UINT64_MAX - host_start, NULL);
    if (result < 0)
        fail("the simulator needs Syscall User Dispatch, which this kernel refuses (%s); use "
             "Linux 5.11 or later",
             error_text(result));
    if (model.strict)
        strict_thread_start(thread);
}

static void after_fork(void) {
    enclave = (struct enclave){};
    deferring_threads = 0;
    seal_loader_code_after_fork();
}

static bool is_exit_pointer(uint64_t address) {
    return address == (uint64_t)model_vdso_aep;
}

static struct platform_counters counters(void) {
    return enclave.counters;
}

static bool has_fast_crypto(uint64_t xfrm) {
    uint32_t features[4];
    if (!(xfrm & XFRM_AVX) || (~extended_features[EBX] & (CPUID_7_EBX_AVX2 | CPUID_7_EBX_SHA)))
        return false;
    processor_cpuid(CPUID_FEATURES_LEAF, 0, features);
    return features[ECX] & CPUID_1_ECX_AES;
}

static const struct backend_operations *start_model(bool strict) {
    static struct backend_operations operations = {
        .cpuid = model_cpuid,
        .open_device = driver_open,
        .ioctl = driver_ioctl,
        .mmap = driver_mmap,
        .mprotect = driver_mprotect,
        .munmap = driver_munmap,
        .touch = driver_touch,
        .enter = model_enter_enclave,
        .is_exit_pointer = is_exit_pointer,
        .take_signal = model_take_signal,
        .declare_enclu_sites = redirect_enclu_sites,
        .declare_constant_file = declare_constant_file,
        .thread_start = thread_start,
        .after_fork = after_fork,
        .before_exec = strict_before_exec,
        .counters = counters,
    };
    bool sgx2 = models_sgx2();
    uint64_t xfrm = read_xcr0() & ALLOWED_XFRM;
    host_fs = read_segment_bases().fs;
    processor_cpuid(CPUID_MORE_FEATURES_LEAF, 0, extended_features);
    model = (struct model_settings){
        .strict = strict,
        .sgx2 = sgx2,
        .has_fast_crypto = has_fast_crypto(xfrm),
        .miscselect = sgx2 ? MISCSELECT_EXINFO : 0,
        .xfrm = xfrm,
        .transition_cycles = number_setting("SGXREWRITE_SIM_TRANSITION_CYCLES", 0),
        .seed = number_setting("SGXREWRITE_STRICT_SEED", 1),
        .interrupt_period =
            number_setting("SGXREWRITE_STRICT_INTERRUPT_PERIOD", DEFAULT_INTERRUPT_PERIOD),
        .race_period = number_setting("SGXREWRITE_STRICT_RACE_PERIOD", DEFAULT_RACE_PERIOD),
        .pinned_limit = number_setting("SGXREWRITE_STRICT_PINNED_LIMIT", DEFAULT_PINNED_LIMIT),
    };
    /* Transitions are timed with RDTSC, which traps in this mode. */
    if (strict && !sgx2)
        model.transition_cycles = 0;
    if (strict) {
        strict_start();
        operations.signal_entry = forbid_host_code();
    }
    return &operations;
}

const struct backend_operations *start_sim_backend(void) {
    return start_model(false);
}

const struct backend_operations *start_strict_backend(void) {
    return start_model(true);
}
