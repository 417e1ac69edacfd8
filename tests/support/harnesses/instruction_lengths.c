/* Reads code, and writes what the audit's decoder finds at each offset: a size, and the offset of a
 * RIP-relative distance. */
#include "loader/audit/preemption/decoder.c"

#define CODE_LIMIT (16 << 20)

bool is_patched_site(const uint8_t *) {
    return false;
}

int main(void) {
    static uint8_t code[CODE_LIMIT + DECODER_REACH], found[CODE_LIMIT][2];
    size_t size = 0;
    for (long piece = 1; piece > 0; size += piece) {
        piece = host_syscall(__NR_read, 0, code + size, CODE_LIMIT - size);
    }
    for (size_t offset = 0; offset < size; offset++) {
        struct instruction instruction = decode_instruction(code + offset);
        found[offset][0] = instruction.size;
        found[offset][1] = instruction.distance_offset;
    }
    return host_syscall(__NR_write, 1, found, 2 * size) != (long)(2 * size);
}
