/* Places in the runtime's assembly that the first and second stage must recognise. */
#pragma once
#include "base/base.h"

#define UD2_SIZE 2

/* In gate_entry.S. */
extern const char trapping_gates[], trapping_return[], second_stage_entry[], resume_program_end[];
extern uint64_t gate_targets[];
_Noreturn void resume_program(void);
_Noreturn void resume_program_by_trap(void);

/* In memory/guarded.S. */
extern const char guarded_start[], guarded_end[], guarded_failure[];

static inline bool is_between(uint64_t address, const void *start, const void *end) {
    return address >= (uint64_t)start && address < (uint64_t)end;
}

static inline bool is_runtime_address(uint64_t address) {
    return address >= RUNTIME_BASE && address < RUNTIME_END;
}
