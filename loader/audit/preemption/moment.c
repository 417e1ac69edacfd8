#include "audit/preemption/moment.h"

#include "audit/processor/features.h"
#include "audit/processor/random.h"

#define MIXER 0x9e3779b97f4a7c15
#define XMM_SIZE 16
#define XFRM_SSE_STATE 0x2
/* An XSAVE area on a stack holds MXCSR_MASK, where AMD sets one bit more than Intel. */
#define VENDOR_BIT (1ULL << 49)

/* A part that the processor takes to be unused is zero, whatever the signal's frame holds. */
static const uint64_t *vector_part(const struct sigcontext *registers, uint64_t bit,
                                   size_t offset) {
    static const uint64_t zeros[XSAVE_XMM_SIZE / sizeof(uint64_t)];
    const char *area = (const char *)registers->fpstate;
    return *(const uint64_t *)(area + XSAVE_HEADER) & bit ? (const void *)(area + offset) : zeros;
}

uint64_t register_clue(struct sigcontext *registers, unsigned source) {
    if (source < CLUE_OF_XMM0) {
        return *general_register(registers, source);
    }
    return *vector_part(registers, XFRM_SSE_STATE, XSAVE_XMM + XMM_SIZE * (source - CLUE_OF_XMM0));
}

/* It need not resist the host, which may preempt wherever it likes. */
static uint64_t add_words(uint64_t sum, const uint64_t *words, size_t size, uint64_t ignored) {
    for (size_t i = 0; i < size / sizeof *words; i++) {
        sum = (sum ^ (words[i] & ~ignored)) * MIXER;
        sum ^= sum >> 32;
    }
    return sum;
}

uint64_t checksum_state(struct sigcontext *registers, const uint64_t *pages, size_t page_count) {
    const struct _fpstate *x87 = (const struct _fpstate *)registers->fpstate;
    uint64_t sum = add_words(random_position(), (const uint64_t *)registers,
                             offsetof(struct sigcontext, eflags), 0);
    sum = add_words(sum, vector_part(registers, XFRM_SSE_STATE, XSAVE_XMM), XSAVE_XMM_SIZE, 0);
    sum = add_words(sum, vector_part(registers, XFRM_AVX, XSAVE_YMM), XSAVE_YMM_SIZE, 0);
    for (int i = 0; i < __builtin_popcount(x87->twd); i++) {
        sum = add_words(sum, (const uint64_t *)x87->st_space + 2 * i, sizeof(uint64_t), 0);
    }
    for (size_t i = 0; i < page_count; i++) {
        if (open_page(pages[i], PROT_READ)) {
            sum = add_words(sum, (const uint64_t *)pages[i], PAGE_SIZE, VENDOR_BIT);
        }
    }
    return sum;
}

void note_state(struct sigcontext *registers, struct moment *moment) {
    moment->checksum = checksum_state(registers, moment->pages, moment->page_count);
    moment->flags = registers->eflags & FLAGS_ARITHMETIC;
    moment->processor = real_signature();
}

/* Only the flags tell a loop's first pass from the later ones. But processors differ in those that
 * an instruction leaves undefined. */
bool is_at_moment(struct sigcontext *registers, const struct moment *moment) {
    bool flags_agree = (registers->eflags & FLAGS_ARITHMETIC) == moment->flags;
    return (flags_agree || moment->processor != real_signature()) &&
           checksum_state(registers, moment->pages, moment->page_count) == moment->checksum;
}
