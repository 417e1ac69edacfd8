/* Turns a fault of the program's into its signal. */
#include "boundary/report.h"
#include "image/catalog.h"
#include "image/debugger.h"
#include "memory/mapping_tree.h"
#include "signals/delivery.h"
#include "state/enclave.h"

/* Only a debug image says where it died: the addresses are secrets. */
static void report_crash(int signal, uint64_t address) {
    uint64_t rip = original_address(current_thread()->context.rip);
    struct mapping code;
    char path[256] = "no file";
    uint64_t offset = 0;
    if (memory_next_mapping(rip, &code) && code.start <= rip && code.entry) {
        catalog_path(code.entry, path, sizeof path);
        offset = code.offset + rip - code.start;
    }
    static const char *const names[] = {[SIGILL] = "SIGILL",
                                        [SIGTRAP] = "SIGTRAP",
                                        [SIGBUS] = "SIGBUS",
                                        [SIGFPE] = "SIGFPE",
                                        [SIGSEGV] = "SIGSEGV"};
    report("%s at 0x%lx (%s, offset 0x%lx), fault address 0x%lx", names[signal], rip, path, offset,
           address);
}

void raise_fault(int signal, int code, uint64_t address, int trap_number) {
    if (enclave.has_debugger && debugger_wants_replay(signal, trap_number))
        return;
    struct thread *thread = current_thread();
    siginfo_t info = bare_signal_info(signal, code);
    info.si_addr = (void *)address;
    thread->fault.vector = (uint8_t)trap_number;
    thread->needs_attention = true;
    if (deliver_fault_signal(thread, &info))
        return;
    if (enclave.debug)
        report_crash(signal, address);
    die_by_signal(signal);
}
