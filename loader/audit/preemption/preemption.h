/* Takes the baton from a thread that makes no OCALL, at a moment that replay can find again.
 * All but the first are hooks of the model. docs/internals/audit-processor.md has the design. */
#pragma once
#include "sim/model.h"

void preemption_before_ocall(void);
void preemption_before_entry(uint64_t entry_code);
bool preemption_take_signal(struct interruption *state, int signal, const siginfo_t *info);
void preemption_note_code(uint64_t start, uint64_t end);
bool preemption_note_access(uint64_t page);
void preemption_note_new_page(uint64_t page);
