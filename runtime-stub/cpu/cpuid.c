/* CPUID is illegal inside, so the host answers it, once for each question. What it could use to
 * harm the program is overruled: it cannot hide AES-NI or RDRAND to force weaker code, offer
 * vector state that the enclave lacks, or understate the size of an XSAVE area. */
#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "boundary/vector_state.h"
#include "cpu/cpu.h"
#include "crypto/crypto.h"
#include "state/enclave.h"

#define BIT(position) (1U << (position))
#define CACHE_SIZE 256
#define TSC_RATIO_LEAF 0x15
#define FREQUENCY_LEAF 0x16
#define HYPERVISOR_TIMING_LEAF 0x40000010
#define HAS_XGETBV1 BIT(2)
#define LEAF_7_AVX2 BIT(5)
#define LEAF_7_SHA BIT(29)

enum { EAX, EBX, ECX, EDX };

/* The XFRM bits that a feature needs. */
enum { NEEDS_SSE = 0x3, NEEDS_AVX = 0x7, NEEDS_AVX512 = 0xe7, NEEDS_MORE = ~ALLOWED_XFRM };

struct feature_rule {
    uint32_t leaf, subleaf, output;
    int64_t needs;
    uint32_t certain;  /* every SGX processor with that state has these */
    uint32_t possible; /* the host says whether this one has these */
};

static const struct feature_rule feature_rules[] = {
    /* FPU, TSC, CMPXCHG8B, CMOV, MMX, FXSAVE, SSE, SSE2 */
    {1, 0, EDX, NEEDS_SSE, BIT(0) | BIT(4) | BIT(8) | BIT(15) | 0xf << 23, 0},
    /* SSE3, PCLMULQDQ, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT */
    {1, 0, ECX, NEEDS_SSE, BIT(0) | BIT(1) | BIT(9) | BIT(13) | BIT(19) | BIT(20) | BIT(23), 0},
    /* AES-NI, XSAVE, OSXSAVE, RDRAND */
    {1, 0, ECX, NEEDS_SSE, BIT(25) | BIT(26) | BIT(27) | BIT(30), 0},
    /* AVX; FMA, F16C */
    {1, 0, ECX, NEEDS_AVX, BIT(28), BIT(12) | BIT(29)},
    /* FSGSBASE */
    {7, 0, EBX, NEEDS_SSE, BIT(0), 0},
    {7, 0, EBX, NEEDS_AVX, 0, LEAF_7_AVX2},
    /* VAES, VPCLMULQDQ */
    {7, 0, ECX, NEEDS_AVX, 0, BIT(9) | BIT(10)},
    /* AVX-VNNI, AVX-IFMA */
    {7, 1, EAX, NEEDS_AVX, 0, BIT(4) | BIT(23)},
    /* The AVX-512 family, and AVX10 */
    {7, 0, EBX, NEEDS_AVX512, 0, BIT(16) | BIT(17) | BIT(21) | 0x7 << 26 | BIT(30) | BIT(31)},
    {7, 0, ECX, NEEDS_AVX512, 0, BIT(1) | BIT(6) | BIT(11) | BIT(12) | BIT(14)},
    {7, 0, EDX, NEEDS_AVX512, 0, BIT(2) | BIT(3) | BIT(8) | BIT(23)},
    {7, 1, EAX, NEEDS_AVX512, 0, BIT(5)},
    {7, 1, EDX, NEEDS_AVX512, 0, BIT(19)},
    /* MPX */
    {7, 0, EBX, NEEDS_MORE, 0, BIT(14)},
    /* Protection keys, shadow stacks */
    {7, 0, ECX, NEEDS_MORE, 0, BIT(3) | BIT(4) | BIT(7)},
    /* Indirect branch tracking, the AMX family, APX */
    {7, 0, EDX, NEEDS_MORE, 0, BIT(20) | BIT(22) | BIT(24) | BIT(25)},
    {7, 1, EAX, NEEDS_MORE, 0, BIT(21)},
    {7, 1, EDX, NEEDS_MORE, 0, BIT(8) | BIT(21)},
};

/* Where Intel's processors put each state component in an XSAVE area. None puts one further out. */
static const struct {
    uint16_t size, offset;
} state_components[] = {
    [2] = {256, 576},   [3] = {64, 960}, [4] = {64, 1024},  [5] = {64, 1088},    [6] = {512, 1152},
    [7] = {1024, 1664}, [9] = {8, 2688}, [17] = {64, 2752}, [18] = {8192, 2816}, [19] = {128, 960},
};

/* Where this processor puts those that XFRM can have. */
static uint16_t measured_offsets[8];

static const uint32_t leaves_with_subleaves[] = {
    0x4,  0x7,  0xb,  0xd,  0xf,  0x10, 0x12, 0x14,       0x17,       0x18,
    0x1b, 0x1d, 0x1e, 0x1f, 0x20, 0x23, 0x24, 0x8000001d, 0x80000020, 0x80000026,
};

static struct {
    struct lock lock;
    size_t added; /* in all; once the cache is full, a new answer replaces the oldest */
    struct cpuid_answer answers[CACHE_SIZE];
} cache;

static void apply_feature_rules(struct cpuid_answer *answer) {
    for (size_t i = 0; i < COUNT_OF(feature_rules); i++) {
        const struct feature_rule *rule = &feature_rules[i];
        if (rule->leaf != answer->leaf || rule->subleaf != answer->subleaf)
            continue;
        if (rule->needs & ~enclave.xfrm)
            answer->registers[rule->output] &= ~(rule->certain | rule->possible);
        else
            answer->registers[rule->output] |= rule->certain;
    }
}

/* The architecture leaves the offsets to CPUID, which only the host can run, so XSAVE is asked
 * instead. At boot the registers are zero, and each component shows as a run of zeros. */
static void measure_offsets(void) {
    alignas(64) uint8_t area[VECTOR_STATE_LIMIT];
    for (uint32_t i = 0; i < COUNT_OF(measured_offsets); i++) {
        if (!(enclave.xfrm & ~XFRM_LEGACY & BIT(i)))
            continue;
        memset(area, 0xff, sizeof area);
        __asm__("xsave64 %0" : "+m"(area) : "a"(BIT(i)), "d"(0));
        uint16_t offset = XSAVE_HEADER_END;
        while (offset < sizeof area && area[offset])
            offset++;
        measured_offsets[i] = offset;
    }
}

/* Programs size their buffers from this leaf, so the sizes cover all that XSAVE can write. */
static void describe_xsave_area(struct cpuid_answer *answer) {
    uint32_t written;
    __asm__("xgetbv" : "=a"(written) : "c"(0) : "edx");
    uint32_t standard_size = XSAVE_HEADER_END;
    uint32_t compacted_size = XSAVE_HEADER_END;
    uint32_t *registers = answer->registers;
    uint32_t variants = registers[EAX] & 0x7; /* XSAVEOPT, XSAVEC, XGETBV with ECX = 1 */
    memset(registers, 0, sizeof answer->registers);

    for (uint32_t i = 0; i < COUNT_OF(state_components); i++) {
        if (!(written & BIT(i)))
            continue;
        uint32_t size = state_components[i].size;
        standard_size = larger(standard_size, state_components[i].offset + size);
        compacted_size += align_up(size, 64);
        if (i == answer->subleaf) {
            registers[EAX] = size;
            registers[EBX] =
                enclave.xfrm & BIT(i) ? measured_offsets[i] : state_components[i].offset;
        }
    }
    if (answer->subleaf == 0) {
        registers[EAX] = enclave.xfrm;
        registers[EBX] = registers[ECX] = standard_size;
    } else if (answer->subleaf == 1) {
        registers[EAX] = variants;
        registers[EBX] = compacted_size;
    }
}

static void sanitise(struct cpuid_answer *answer) {
    if (answer->leaf == 0) /* or the host could hide the leaves that are corrected here */
        answer->registers[EAX] = larger(answer->registers[EAX], XSAVE_LEAF);
    if (answer->leaf == XSAVE_LEAF)
        describe_xsave_area(answer);
    bool gives_tsc_rate = answer->leaf == TSC_RATIO_LEAF || answer->leaf == FREQUENCY_LEAF ||
                          answer->leaf == HYPERVISOR_TIMING_LEAF;
    if (gives_tsc_rate && !enclave.has_tsc)
        memset(answer->registers, 0, sizeof answer->registers);
    apply_feature_rules(answer);
}

static void remember(struct cpuid_answer *answer) {
    sanitise(answer);
    SCOPED_LOCK(&cache.lock);
    cache.answers[cache.added++ % CACHE_SIZE] = *answer;
}

static bool recall(struct cpuid_answer *answer) {
    SCOPED_LOCK(&cache.lock);
    const struct cpuid_answer *known = cache.answers,
                              *end = known + smaller(cache.added, CACHE_SIZE);
    while (known < end && (known->leaf != answer->leaf || known->subleaf != answer->subleaf))
        known++;
    *answer = known < end ? *known : *answer;
    return known < end;
}

static struct cpuid_answer ask(uint32_t leaf, uint32_t subleaf) {
    /* For other leaves ECX holds whatever the program left there, which must not leave. */
    struct cpuid_answer answer = {.leaf = leaf};
    for (size_t i = 0; i < COUNT_OF(leaves_with_subleaves); i++)
        if (leaves_with_subleaves[i] == leaf)
            answer.subleaf = subleaf;

    if (!recall(&answer)) {
        ocall_exchange(OCALL_CPUID, leaf, answer.subleaf, NULL, 0, answer.registers,
                       sizeof answer.registers);
        remember(&answer);
    }
    return answer;
}

void emulate_cpuid(struct context *context) {
    /* Programs also use the instruction as a barrier. */
    __asm__ volatile("mfence; lfence" ::: "memory");
    struct cpuid_answer answer = ask(context->registers[RAX], context->registers[RCX]);
    context->registers[RAX] = answer.registers[EAX];
    context->registers[RBX] = answer.registers[EBX];
    context->registers[RCX] = answer.registers[ECX];
    context->registers[RDX] = answer.registers[EDX];
}

void cpu_start(const struct untrusted_boot *trusted_copy) {
    measure_offsets();
    for (size_t i = 0; i < smaller(trusted_copy->cpuid_count, BOOT_CPUID_LIMIT); i++) {
        struct cpuid_answer answer = trusted_copy->cpuid[i];
        remember(&answer);
    }
    /* A host that claims XGETBV(1) falsely only makes the runtime fault. */
    processor_tells_state_in_use =
        enclave.xfrm & XFRM_AVX && ask(XSAVE_LEAF, 1).registers[EAX] & HAS_XGETBV1;
    uint32_t features = ask(7, 0).registers[EBX];
    crypto_start((enclave.xfrm & NEEDS_AVX) == NEEDS_AVX,
                 features & LEAF_7_SHA && features & LEAF_7_AVX2);
}
