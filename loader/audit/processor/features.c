/* The server sees one core of an Intel Haswell: x86-64-v3, with AES-NI and RDRAND. */
#include "audit/processor/features.h"

#include "platform/x86.h"

#define ANY_SUBLEAF UINT32_MAX
#define EXTENDED_FEATURES_LEAF (CPUID_EXTENDED_LEAVES + 1)
#define CPUID_1_ECX_RDRAND (1U << 30)

/* What the real processor must have. RDRAND is not among them, since it is always emulated. */
static const struct feature {
    uint32_t leaf;
    uint8_t output, bit;
    const char *name;
} features[] = {
    {1, EDX, 0, "x87"},
    {1, EDX, 4, "TSC"},
    {1, EDX, 8, "CMPXCHG8B"},
    {1, EDX, 15, "CMOV"},
    {1, EDX, 19, "CLFLUSH"},
    {1, EDX, 23, "MMX"},
    {1, EDX, 24, "FXSAVE"},
    {1, EDX, 25, "SSE"},
    {1, EDX, 26, "SSE2"},
    {1, ECX, 0, "SSE3"},
    {1, ECX, 1, "PCLMULQDQ"},
    {1, ECX, 9, "SSSE3"},
    {1, ECX, 12, "FMA"},
    {1, ECX, 13, "CMPXCHG16B"},
    {1, ECX, 19, "SSE4.1"},
    {1, ECX, 20, "SSE4.2"},
    {1, ECX, 22, "MOVBE"},
    {1, ECX, 23, "POPCNT"},
    {1, ECX, 25, "AES-NI"},
    {1, ECX, 26, "XSAVE"},
    {1, ECX, 27, "OSXSAVE"},
    {1, ECX, 28, "AVX"},
    {1, ECX, 29, "F16C"},
    {7, EBX, 0, "FSGSBASE"},
    {7, EBX, 3, "BMI1"},
    {7, EBX, 5, "AVX2"},
    {7, EBX, 8, "BMI2"},
    {EXTENDED_FEATURES_LEAF, ECX, 0, "LAHF"},
    {EXTENDED_FEATURES_LEAF, ECX, 5, "LZCNT"},
    {EXTENDED_FEATURES_LEAF, EDX, 11, "SYSCALL"},
    {EXTENDED_FEATURES_LEAF, EDX, 20, "NX"},
    {EXTENDED_FEATURES_LEAF, EDX, 29, "long mode"},
};

/* All else is zero. That hides XSAVEOPT, XSAVEC and XGETBV(1) too: what they do depends on whether
 * the processor takes a register to be in use, which a signal or an interrupt can change. */
static const struct {
    uint32_t leaf, subleaf, registers[4];
} answers[] = {
    {0, ANY_SUBLEAF, {CPUID_XSAVE_LEAF, 0x756e6547, 0x6c65746e, 0x49656e69}}, /* GenuineIntel */
    {1, ANY_SUBLEAF, {0x306c3, 0x10800, CPUID_1_ECX_RDRAND, 0}},
    {2, ANY_SUBLEAF, {0xff01, 0, 0, 0}},                    /* the caches are in leaf 4 */
    {4, 0, {0x121, 0x1c0003f, 0x3f, 0}},                    /* 32 KiB for data */
    {4, 1, {0x122, 0x1c0003f, 0x3f, 0}},                    /* 32 KiB for code */
    {4, 2, {0x143, 0x1c0003f, 0x1ff, 0}},                   /* 256 KiB */
    {4, 3, {0x163, 0x3c0003f, 0x1fff, 0}},                  /* 8 MiB */
    {CPUID_XSAVE_LEAF, 0, {AUDITED_XFRM, 11008, 11008, 0}}, /* the size for LARGEST_XCR0 */
    {CPUID_XSAVE_LEAF, 2, {256, 576, 0, 0}},                /* where AVX's part lies */
    {CPUID_EXTENDED_LEAVES, ANY_SUBLEAF, {CPUID_EXTENDED_LEAVES + 8, 0, 0, 0}},
    {CPUID_EXTENDED_LEAVES + 6, ANY_SUBLEAF, {0, 0, 0x1006040, 0}}, /* the second cache again */
    {CPUID_EXTENDED_LEAVES + 8, ANY_SUBLEAF, {0x3027, 0, 0, 0}},    /* the widths of addresses */
};

void fixed_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
    memset(registers, 0, sizeof answers->registers);
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        if (answers[i].leaf == leaf &&
            (answers[i].subleaf == subleaf || answers[i].subleaf == ANY_SUBLEAF)) {
            memcpy(registers, answers[i].registers, sizeof answers->registers);
        }
    }
    bool has_features = leaf != CPUID_MORE_FEATURES_LEAF || subleaf == 0;
    for (size_t i = 0; i < COUNT_OF(features) && has_features; i++) {
        registers[features[i].output] |= (uint32_t)(features[i].leaf == leaf) << features[i].bit;
    }
}

const char *missing_feature(void) {
    uint32_t registers[4] = {};
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        if (i == 0 || features[i].leaf != features[i - 1].leaf) {
            processor_cpuid(features[i].leaf, 0, registers);
        }
        if (!(registers[features[i].output] >> features[i].bit & 1)) {
            return features[i].name;
        }
    }
    return (read_xcr0() & AUDITED_XFRM) == AUDITED_XFRM ? NULL : "AVX";
}

uint32_t real_signature(void) {
    static uint32_t registers[4]; /* a hypervisor makes CPUID slow */
    if (!registers[EAX]) {
        processor_cpuid(CPUID_FEATURES_LEAF, 0, registers);
    }
    return registers[EAX];
}
