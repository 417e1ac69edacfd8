#include "image/debugger.h"

#include <linux/limits.h>
#include <linux/mman.h>

#include "abi/debugger.h"
#include "boundary/ocall.h"
#include "image/catalog.h"
#include "marshal/program_memory.h"
#include "state/thread.h"

static void tell_debugger(const uint64_t event[6]) {
    ocall(OCALL_DEBUGGER, staging_push(event, 6 * sizeof *event), 0, 0);
}

void debugger_note_mapping(const struct catalog_entry *entry, uint64_t start, uint64_t end,
                           uint64_t offset, int rights) {
    if (!(entry->flags & ENTRY_CODE))
        return;
    /* A page that is loaded later would show gdb nothing, and would lose its breakpoints. */
    for (uint64_t page = start; page < end; page += PAGE_SIZE)
        copy_from_program(&(uint8_t){0}, page, 1);
    if (!(rights & PROT_EXEC))
        return;

    char path[PATH_MAX];
    SCOPED_STAGING();
    uint64_t untrusted_path = staging_push(path, catalog_path(entry, path, sizeof path) + 1);
    tell_debugger((uint64_t[6]){DEBUGGER_CODE_MAPPED, untrusted_path, start, offset,
                                offsetof(struct thread, tid)});
}

bool debugger_wants_replay(int signal, int trap_number) {
    /* A replay needs RIP still on the instruction. After a trap, such as INT3, it is past it. */
    if (signal == SIGTRAP || (signal == SIGSEGV && trap_number < VECTOR_SS))
        return false;
    SCOPED_STAGING();
    uint64_t untrusted_answer = staging_push(&(uint64_t){0}, sizeof(uint64_t));
    tell_debugger((uint64_t[6]){DEBUGGER_FAULT, untrusted_answer});
    return read_untrusted((const void *)untrusted_answer);
}
