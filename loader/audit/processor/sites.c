#include "audit/processor/sites.h"

#include "audit/clocks.h"
#include "audit/processor/features.h"
#include "audit/processor/random.h"

#define FLAG_CF 0x1
#define PREFIX_OPERAND_SIZE 0x66
#define PREFIX_REP 0xf3
#define REX_MASK 0xf0
#define REX 0x40
#define REX_W 0x8
#define REX_R 0x4
#define REX_B 0x1

/* The runtime's sites, as its compiler writes them. */
#define CODE_PADDED_RDRAND "\x48\x0f\xc7\xf0\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90"
#define CODE_RDRAND_START "\x48\x0f\xc7" /* in older images, with a register and a JB behind */
#define CODE_READ_XCR0 "\x31\xc9\x0f\x01\xd0"
#define OPCODE_JB 0x72

static const struct instruction_site *sites;
static size_t site_count;

void sites_start(const void *bytes, size_t size) {
    sites = bytes;
    site_count = size / sizeof *sites;
}

static void make_trap(uint64_t address) {
    write_code(address, &(uint8_t){OPCODE_HLT}, 1);
}

/* A neighbour in the context may be patched already. */
static bool is_in_page(const struct instruction_site *site, const uint8_t *page) {
    if (page[site->opcode_offset] != OPCODE_ESCAPE) {
        return false;
    }
    for (size_t i = 0; i < site->context_size; i++) {
        uint8_t byte = page[site->context_offset + i];
        if (byte != site->context[i] && (byte != OPCODE_HLT || site->context[i] != OPCODE_ESCAPE)) {
            return false;
        }
    }
    return true;
}

void patch_program_sites(uint64_t start, uint64_t end) {
    for (uint64_t page = start; page < end; page += PAGE_SIZE) {
        for (size_t i = 0; i < site_count && is_program_address(page); i++) {
            if (is_in_page(&sites[i], (const uint8_t *)page)) {
                make_trap(page + sites[i].opcode_offset);
            }
        }
    }
}

static void redirect_rdrand(uint64_t address) {
    struct {
        uint8_t code[8];
        const void *target;
    } call = {{0xff, 0x15, 2, 0, 0, 0, 0xeb, 8}, random_entry}; /* call *target; jmp past it */
    static_assert(sizeof call == SIZE_OF_CODE(CODE_PADDED_RDRAND));
    write_code(address, &call, sizeof call);
}

void patch_runtime_sites(void) {
    uint64_t end = RUNTIME_BASE;
    while (open_page(end, PROT_EXEC)) {
        end += PAGE_SIZE;
    }
    bool has_rdrand = false;
    for (uint64_t at = RUNTIME_BASE; at + SIZE_OF_CODE(CODE_PADDED_RDRAND) <= end; at++) {
        if (HOLDS_CODE(at, CODE_PADDED_RDRAND)) {
            redirect_rdrand(at);
            has_rdrand = true;
        } else if (HOLDS_CODE(at, CODE_RDRAND_START) && ((const uint8_t *)at)[4] == OPCODE_JB) {
            make_trap(at + 1);
            has_rdrand = true;
        } else if (HOLDS_CODE(at, CODE_READ_XCR0)) {
            make_trap(at + 2);
        }
    }
    if (!has_rdrand) {
        fail("this release does not know the image's runtime; build the image again");
    }
}

/* A site as it trapped. */
struct trapped {
    struct sigcontext *registers;
    bool is_narrow, has_rep;
    uint8_t rex, modrm;
};

static void set_pair(struct sigcontext *registers, uint64_t value) {
    registers->rax = (uint32_t)value;
    registers->rdx = value >> 32;
}

static void set_operand(const struct trapped *site, unsigned number, uint64_t value) {
    uint64_t *operand = general_register(site->registers, number);
    *operand = site->rex & REX_W ? value
               : site->is_narrow ? (*operand & ~(uint64_t)UINT16_MAX) | (uint16_t)value
                                 : (uint32_t)value;
}

/* RDRAND and RDSEED, or with a prefix RDPID. */
static void emulate_random(const struct trapped *site) {
    unsigned number = site->modrm % 8 + (site->rex & REX_B ? 8 : 0);
    set_operand(site, number, site->has_rep ? 0 : random_draw());
    if (!site->has_rep) {
        site->registers->eflags = (site->registers->eflags & ~(uint64_t)FLAGS_ARITHMETIC) | FLAG_CF;
    }
}

/* Linux keeps the core's number in the limit of a segment. */
static void emulate_lsl(const struct trapped *site) {
    set_operand(site, site->modrm / 8 % 8 + (site->rex & REX_R ? 8 : 0), 0);
    site->registers->eflags |= FLAG_ZF;
}

static void emulate_xgetbv(const struct trapped *site) {
    set_pair(site->registers,
             is_program_address(site->registers->rip) ? AUDITED_XFRM : LARGEST_XCR0);
}

/* It counts nanoseconds, as the runtime's own emulation does. */
static void emulate_rdtsc(const struct trapped *site) {
    set_pair(site->registers, advised_now());
}

static void emulate_rdtscp(const struct trapped *site) {
    emulate_rdtsc(site);
    site->registers->rcx = 0;
}

static void emulate_cpuid(const struct trapped *site) {
    uint32_t answer[4];
    fixed_cpuid(site->registers->rax, site->registers->rcx, answer);
    site->registers->rax = answer[EAX];
    site->registers->rbx = answer[EBX];
    site->registers->rcx = answer[ECX];
    site->registers->rdx = answer[EDX];
}

static const struct emulation {
    uint8_t opcode, modrm_mask, modrm;
    void (*run)(const struct trapped *site);
} emulations[] = {
    {0xc7, 0xf0, 0xf0, emulate_random}, {0x03, 0xc0, 0xc0, emulate_lsl},
    {0x01, 0xff, 0xd0, emulate_xgetbv}, {0x01, 0xff, 0xf9, emulate_rdtscp},
    {0x31, 0, 0, emulate_rdtsc},        {0xa2, 0, 0, emulate_cpuid},
};

static const struct emulation *emulation_of(const uint8_t *code) {
    for (size_t i = 0; i < COUNT_OF(emulations) && code[0] == OPCODE_HLT; i++) {
        if (code[1] == emulations[i].opcode &&
            (code[2] & emulations[i].modrm_mask) == emulations[i].modrm) {
            return &emulations[i];
        }
    }
    return NULL;
}

bool is_patched_site(const uint8_t *code) {
    return emulation_of(code);
}

bool emulate_site(struct sigcontext *registers) {
    uint8_t code[INSTRUCTION_SIZE_LIMIT + 3];
    copy_code(registers->rip, code, sizeof code);
    struct trapped site = {.registers = registers};
    size_t size = 0;
    for (; size < INSTRUCTION_SIZE_LIMIT && code[size] != OPCODE_HLT; size++) {
        site.is_narrow |= code[size] == PREFIX_OPERAND_SIZE;
        site.has_rep |= code[size] == PREFIX_REP;
        site.rex = (code[size] & REX_MASK) == REX ? code[size] : 0;
        if (!site.rex && code[size] != PREFIX_OPERAND_SIZE && code[size] != PREFIX_REP) {
            return false;
        }
    }
    const struct emulation *emulation = emulation_of(code + size);
    if (!emulation) {
        return false;
    }
    site.modrm = code[size + 2];
    emulation->run(&site);
    registers->rip += size + (emulation->modrm_mask ? 3 : 2);
    return true;
}
