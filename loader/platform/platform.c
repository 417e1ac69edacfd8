/* Passes each call on to the backend, and sets up the signals and threads that all need. */
#include <asm/hwcap2.h>
#include <linux/auxvec.h>
#include <linux/signal.h>

#include "abi/boundary.h"
#include "platform/backend.h"
#include "platform/enclave_run.h"

static_assert(offsetof(struct sgx_enclave_run, tcs) == RUN_TCS);
static_assert(offsetof(struct sgx_enclave_run, function) == RUN_FUNCTION);
static_assert(offsetof(struct sgx_enclave_run, exception_vector) == RUN_VECTOR);
static_assert(offsetof(struct sgx_enclave_run, exception_error_code) == RUN_ERROR_CODE);
static_assert(offsetof(struct sgx_enclave_run, exception_addr) == RUN_ADDRESS);
static_assert(offsetof(struct sgx_enclave_run, user_handler) == RUN_USER_HANDLER);

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names */
[[gnu::visibility("hidden")]] extern const char __ehdr_start[], etext[];

/* In signal_entry.S. */
void signal_return(void);

static const struct backend_operations *backend;
static platform_signal_handler *loader_handler;

void platform_start(backend_starter *start_backend, platform_signal_handler *handler) {
    if (!(auxiliary_value(AT_HWCAP2) & HWCAP2_FSGSBASE))
        fail("this system does not let programs set FS and GS (FSGSBASE); use Linux 5.11 or "
             "later, booted without `nofsgsbase`");
    loader_handler = handler;
    backend = start_backend();
    if (wrap_backend)
        backend = wrap_backend(backend);
    /* Of several signals that arrive together, the first one's flags decide how a call ends. */
    for (int signal = 1; signal < SIGRTMIN; signal++)
        if (ALWAYS_RELAYED_SIGNALS & SIGNAL_BIT(signal))
            platform_set_signal_action(signal, PLATFORM_HANDLE, SA_RESTART);
}

void platform_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]) {
    backend->cpuid(leaf, subleaf, registers);
}

long platform_open_device(void) {
    return backend->open_device();
}

long platform_ioctl(int device, unsigned long request, void *argument) {
    return backend->ioctl(device, request, argument);
}

long platform_mmap(int device, uint64_t address, uint64_t size, int rights) {
    return backend->mmap(device, address, size, rights);
}

long platform_mprotect(uint64_t address, uint64_t size, int rights) {
    return backend->mprotect(address, size, rights);
}

long platform_munmap(uint64_t address, uint64_t size) {
    return backend->munmap(address, size);
}

void platform_touch(uint64_t address) {
    backend->touch(address);
}

void platform_declare_constant_file(const void *start, size_t size) {
    if (backend->declare_constant_file)
        backend->declare_constant_file(start, size);
}

void platform_declare_enclu_sites(const uint64_t *addresses, size_t count) {
    if (backend->declare_enclu_sites)
        backend->declare_enclu_sites(addresses, count);
}

long platform_enter(uint64_t rdi, uint64_t rsi, uint64_t rdx, unsigned leaf,
                    struct sgx_enclave_run *run) {
    return backend->enter(rdi, rsi, rdx, leaf, run);
}

struct platform_counters platform_counters(void) {
    return backend->counters ? backend->counters() : (struct platform_counters){};
}

/* An asynchronous exit sets the registers up for ERESUME, with both RCX and RIP at the AEP. A
 * system call can return with the same values, so the backend confirms that RIP is its AEP. */
bool platform_interrupted_enclave(const struct ucontext *context) {
    const struct sigcontext *registers = &context->uc_mcontext;
    return registers->rax == ENCLU_ERESUME && registers->rcx == registers->rip &&
           backend->is_exit_pointer(registers->rip);
}

long platform_set_signal_action(int signal, enum platform_action action, unsigned long flags) {
    const __sighandler_t handlers[] = {
        [PLATFORM_DEFAULT] = SIG_DFL,
        [PLATFORM_IGNORE] = SIG_IGN,
        [PLATFORM_HANDLE] = backend->signal_entry ?: signal_entry,
    };
    struct sigaction request = {
        .sa_handler = handlers[action],
        .sa_flags = flags | SA_SIGINFO | SA_ONSTACK | SA_RESTORER,
        .sa_restorer = signal_return,
        .sa_mask = ALL_SIGNALS,
    };
    return host_syscall(__NR_rt_sigaction, signal, &request, NULL, sizeof request.sa_mask);
}

[[gnu::used]] void take_signal(int signal, siginfo_t *info, struct ucontext *context) {
    backend->take_signal(signal, info, context);
}

bool signal_was_sent(int signal, const siginfo_t *info, const struct ucontext *context) {
    if (!(ALWAYS_RELAYED_SIGNALS & SIGNAL_BIT(signal)) || info->si_code <= 0)
        return true;
    /* A process may send itself a signal that has the si_code of a fault. Unlike a real fault, that
     * one arrives just after a SYSCALL of the loader's. */
    const struct sigcontext *registers = &context->uc_mcontext;
    return registers->rcx == registers->rip && is_loader_code(registers->rip) &&
           HOLDS_CODE(registers->rip - SIZE_OF_CODE(CODE_SYSCALL), CODE_SYSCALL);
}

void call_loader_handler(int signal, siginfo_t *info, struct ucontext *context) {
    loader_handler(signal, info, context);
}

bool is_loader_code(uint64_t address) {
    return address >= (uint64_t)__ehdr_start && address < (uint64_t)etext;
}

void fail_on_host_fault(int signal, const siginfo_t *info, const struct ucontext *context) {
    uint64_t rip = context->uc_mcontext.rip;
    bool in_loader = is_loader_code(rip);
    fail("signal %d outside the enclave, at %s0x%lx, for address 0x%lx; if the image file changed "
         "while it ran, start it again, and otherwise report this",
         signal, in_loader ? "loader+" : "", in_loader ? rip - (uint64_t)__ehdr_start : rip,
         (uint64_t)info->si_addr);
}

/* With SS_AUTODISARM a handler can move the stack, which the model needs for a nested entry. */
void set_alternate_stack(struct platform_thread *thread, size_t size) {
    stack_t stack = {.ss_sp = thread, .ss_flags = (int)SS_AUTODISARM, .ss_size = size};
    long result = host_syscall(__NR_sigaltstack, &stack, NULL);
    if (result < 0)
        fail("cannot set a signal stack: %s", error_text(result));
}

void platform_thread_start(void *area, void *data) {
    struct platform_thread *thread = area;
    *thread = (struct platform_thread){.self = thread, .data = data};
    __asm__ volatile("wrgsbase %0" : : "r"(thread) : "memory");
    set_alternate_stack(thread, PLATFORM_THREAD_AREA_SIZE);
    if (backend->thread_start)
        backend->thread_start(thread);
}

void platform_thread_end(void) {
    set_signal_mask(ALL_SIGNALS);
}

void platform_after_fork(void) {
    if (backend->after_fork)
        backend->after_fork();
    platform_thread_start(platform_thread_self(), platform_thread_data());
}

void platform_before_exec(void) {
    if (backend->before_exec)
        backend->before_exec();
}

void platform_after_failed_exec(void) {
    if (backend->thread_start)
        backend->thread_start(platform_thread_self());
}
