#include "audit/preemption/decoder.h"

#include "audit/processor/sites.h"

/* What follows each opcode:
 *   .  nothing       m  ModRM            b  a byte          z  2 or 4 bytes   w  2 bytes
 *   x  is invalid    B  ModRM, a byte    Z  ModRM, 2 or 4   v  2, 4 or 8      e  3 bytes
 *   p  is a prefix   r  is REX           V  is VEX or EVEX  o  an address     d  4 bytes
 *   +  another map   g  ModRM, and an immediate if it is TEST */
static const char one_byte_map[] = "mmmmbzxxmmmmbzx+"
                                   "mmmmbzxxmmmmbzxx"
                                   "mmmmbzpxmmmmbzpx"
                                   "mmmmbzpxmmmmbzpx"
                                   "rrrrrrrrrrrrrrrr"
                                   "................"
                                   "xxVmppppzZbB...."
                                   "bbbbbbbbbbbbbbbb"
                                   "BZxBmmmmmmmmmmmm"
                                   "..........x....."
                                   "oooo....bz......"
                                   "bbbbbbbbvvvvvvvv"
                                   "BBw.VVBZe.w..bx."
                                   "mmmmxxx.mmmmmmmm"
                                   "bbbbbbbbddxb...."
                                   "p.pp..gg......mm";
static const char two_byte_map[] = "mmmmx.....x.xm.B"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmxxxxmmmmmmmm"
                                   "......x.+x+xxxxx"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "BBBBmmm.mmmmmmmm"
                                   "dddddddddddddddd"
                                   "mmmmmmmmmmmmmmmm"
                                   "...mBmxx...mBmmm"
                                   "mmmmmmmmmmBmmmmm"
                                   "mmBmBBBm........"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm"
                                   "mmmmmmmmmmmmmmmm";

enum { MAP_ONE_BYTE, MAP_0F, MAP_0F38, MAP_0F3A };

/* Opcodes with the map in the high byte. The last range that holds one decides. */
static const struct {
    uint16_t first, last;
    enum instruction_kind kind;
} kinds[] = {
    {0x06c, 0x06f, INSTRUCTION_FIXED}, /* INS, OUTS */
    {0x070, 0x07f, INSTRUCTION_BRANCH},
    {0x08e, 0x08e, INSTRUCTION_FIXED}, /* MOV to a segment register */
    {0x09c, 0x09d, INSTRUCTION_FIXED}, /* PUSHF, POPF */
    {0x0a4, 0x0a7, INSTRUCTION_FIXED}, /* strings, which can stop half way */
    {0x0aa, 0x0af, INSTRUCTION_FIXED},
    {0x0c2, 0x0c3, INSTRUCTION_FIXED}, /* RET */
    {0x0ca, 0x0cf, INSTRUCTION_FIXED}, /* far RET, INT */
    {0x0d8, 0x0fb, INSTRUCTION_FIXED}, /* x87, which keeps its address; LOOP, CALL, ports, HLT */
    {0x0e9, 0x0e9, INSTRUCTION_JUMP},
    {0x0eb, 0x0eb, INSTRUCTION_JUMP},
    {0x0f5, 0x0f9, INSTRUCTION_PLAIN}, /* CMC, TEST to IDIV, CLC, STC */
    {0x100, 0x10b, INSTRUCTION_FIXED}, /* SYSCALL, UD2 and the system's own */
    {0x130, 0x137, INSTRUCTION_FIXED}, /* RDTSC and its kin */
    {0x180, 0x18f, INSTRUCTION_BRANCH},
    {0x1a2, 0x1a2, INSTRUCTION_FIXED}, /* CPUID */
};

struct reading {
    const uint8_t *code;
    size_t size;
    bool is_narrow, is_wide, has_short_addresses;
    unsigned map;
    uint8_t opcode, extension; /* the second is ModRM's middle field */
};

static char form_in_map(const struct reading *reading) {
    return reading->map == MAP_0F     ? two_byte_map[reading->opcode]
           : reading->map == MAP_0F3A ? 'B'
                                      : 'm';
}

static char read_vector_prefix(struct reading *reading) {
    const uint8_t *payload = reading->code + reading->size;
    size_t size = reading->opcode == 0xc5 ? 1 : reading->opcode == 0xc4 ? 2 : 3;
    reading->map = size == 1 ? MAP_0F : payload[0] % 8;
    reading->opcode = payload[size];
    reading->size += size + 1;
    char form = form_in_map(reading);
    return reading->map != MAP_ONE_BYTE && form != '+' && form != 'd' ? form : 'x';
}

/* Returns what follows it. */
static char read_opcode(struct reading *reading) {
    char form;
    do {
        reading->opcode = reading->code[reading->size++];
        form = one_byte_map[reading->opcode];
        reading->is_narrow |= reading->opcode == 0x66;
        reading->has_short_addresses |= reading->opcode == 0x67;
        if (form == 'p' || form == 'r') {
            reading->is_wide = form == 'r' && (reading->opcode & 8);
        }
    } while ((form == 'p' || form == 'r') && reading->size < INSTRUCTION_SIZE_LIMIT);
    if (form == 'V') {
        return read_vector_prefix(reading);
    }
    if (form != '+' && !is_patched_site(reading->code + reading->size - 1)) {
        return form;
    }
    reading->map = MAP_0F;
    reading->opcode = reading->code[reading->size++];
    if (form_in_map(reading) == '+') {
        reading->map = reading->opcode == 0x38 ? MAP_0F38 : MAP_0F3A;
        reading->opcode = reading->code[reading->size++];
    }
    return form_in_map(reading);
}

/* Returns the offset of a RIP-relative distance, or 0. */
static size_t read_modrm(struct reading *reading) {
    uint8_t modrm = reading->code[reading->size++], mode = modrm >> 6, base = modrm % 8;
    bool is_relative = mode == 0 && base == 5;
    reading->extension = modrm / 8 % 8;
    if (mode != 3 && base == 4) {
        base = reading->code[reading->size++] % 8;
    }
    size_t offset = reading->size;
    reading->size += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
    return is_relative ? offset : 0;
}

static size_t immediate_size(const struct reading *reading, char form) {
    size_t usual = reading->is_narrow && !reading->is_wide ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'z':
    case 'Z':
        return usual;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'v':
        return reading->is_wide ? 8 : usual;
    case 'o':
        return reading->has_short_addresses ? 4 : 8;
    case 'g':
        return reading->extension > 1 ? 0 : reading->opcode % 2 ? usual : 1;
    default:
        return 0;
    }
}

static enum instruction_kind kind_of(const struct reading *reading) {
    unsigned opcode = reading->map << 8 | reading->opcode, extension = reading->extension;
    bool is_indirect = opcode == 0xff && extension >= 2 && extension <= 5;
    bool is_xbegin_or_random = (opcode == 0xc7 || opcode == 0x1c7) && extension >= 6;
    if (is_indirect || is_xbegin_or_random || reading->has_short_addresses) {
        return INSTRUCTION_FIXED;
    }
    enum instruction_kind kind = INSTRUCTION_PLAIN;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        kind = opcode >= kinds[i].first && opcode <= kinds[i].last ? kinds[i].kind : kind;
    }
    return kind;
}

struct instruction decode_instruction(const uint8_t *code) {
    struct reading reading = {.code = code};
    char form = read_opcode(&reading);
    bool has_modrm = form == 'm' || form == 'B' || form == 'Z' || form == 'g';
    struct instruction result = {.distance_offset = has_modrm ? read_modrm(&reading) : 0};
    size_t immediate = immediate_size(&reading, form), size = reading.size + immediate;
    if (form == 'x' || form == 'p' || form == 'r' || size > INSTRUCTION_SIZE_LIMIT) {
        return (struct instruction){};
    }
    result.kind = kind_of(&reading);
    result.size = size;
    result.condition = reading.opcode % 16;
    if (result.distance_offset) {
        result.distance = *(const int32_t *)(code + result.distance_offset);
    } else if (result.kind == INSTRUCTION_BRANCH || result.kind == INSTRUCTION_JUMP) {
        const uint8_t *distance = code + reading.size;
        result.distance = immediate == 1 ? *(const int8_t *)distance : *(const int32_t *)distance;
    }
    return result;
}
