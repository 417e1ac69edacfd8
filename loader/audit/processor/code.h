/* Reads and changes the server's code and registers, unseen by the runtime.
 *
 * The model's lock is not taken here or in preemption/, since only the baton's holder uses pages.
 */
#pragma once
#include "sim/pages.h"

#define OPCODE_ESCAPE 0x0f
#define OPCODE_HLT 0xf4
#define INSTRUCTION_SIZE_LIMIT 15
#define REGISTER_COUNT 16

/* Whether the address is the program's, and not the runtime's or the host's. */
bool is_program_address(uint64_t address);
/* Whether the page is there with these rights. If so, the caller may now read it. */
bool open_page(uint64_t address, int rights);
/* Copies code up to the first byte that cannot be executed, and zeros after. Returns how many. */
size_t copy_code(uint64_t address, uint8_t *code, size_t size);
/* The bytes must lie in pages that exist. */
void write_code(uint64_t address, const void *code, size_t size);

/* By its number in an instruction. */
uint64_t *general_register(struct sigcontext *registers, unsigned number);
