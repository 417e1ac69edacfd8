/* arch_prctl: the bases of FS and GS. */
#include <asm/prctl.h>

#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "memory/memory.h"
#include "state/thread.h"

SYSCALL_HANDLER(arch_prctl) {
    struct thread *thread = current_thread();
    int operation = (int)arguments[0];
    uint64_t value = arguments[1];
    if (operation == ARCH_GET_FS || operation == ARCH_GET_GS) {
        uint64_t base = operation == ARCH_GET_FS ? read_fs_base() : thread->gs_base;
        return copy_to_program(value, &base, sizeof base);
    }
    if (operation == ARCH_GET_CPUID || operation == ARCH_SET_CPUID)
        return operation == ARCH_GET_CPUID ? 1 : -ENODEV;
    if (operation != ARCH_SET_FS && operation != ARCH_SET_GS)
        return -EINVAL;
    if (value >= USER_ADDRESS_END)
        return -EPERM;
    if (operation == ARCH_SET_FS) {
        set_fs_base(value);
    } else {
        memory_note_gs_claim();
        thread->gs_base = value;
    }
    return 0;
}
