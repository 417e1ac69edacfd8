#include "serve/interposer.h"

#include "enclave/boot.h"
#include "host/syscall_window.h"
#include "serve/ocalls.h"
#include "serve/syscalls.h"

[[gnu::weak]] const struct untrusted_boot *prepare_boot(char **arguments, char **environment) {
    return boot_for_program(arguments, environment);
}

[[gnu::weak]] void thread_begins([[maybe_unused]] struct host_thread *thread) {
}

[[gnu::weak]] void serve_exit_from_enclave(struct host_thread *thread) {
    run_deferred_calls(thread);
    serve_ocall(thread);
}

[[gnu::weak]] long wait_for_pipe(struct host_thread *thread, const uint64_t arguments[6]) {
    return syscall_unless_signalled(__NR_ppoll, arguments, thread->shared, &thread->interrupted);
}

[[gnu::weak]] bool let_holder_run([[maybe_unused]] struct host_thread *thread) {
    return false;
}
