#include "boundary/ocall.h"

#include "boundary/exitless.h"
#include "boundary/untrusted.h"
#include "threads/lifecycle.h"

/* In entry.S. */
void leave_and_await_answer(void);
_Noreturn void leave_and_free_slot(void);
extern volatile bool enclave_is_closed;

void ocall_attach(uint64_t untrusted_thread) {
    struct thread *thread = current_thread();
    require_untrusted_range(untrusted_thread, sizeof *thread->untrusted);
    struct untrusted_thread *untrusted = (struct untrusted_thread *)untrusted_thread;
    uint64_t untrusted_staging = read_untrusted(&untrusted->staging);
    require_untrusted_range(untrusted_staging, STAGING_SIZE);
    thread->untrusted_staging = untrusted_staging;
    thread->staging_used = EXCHANGE_SIZE;
    thread->untrusted = untrusted;
}

void ocall_close_enclave(void) {
    enclave_is_closed = true;
    /* With no block to write to, a fault is the only way left to stop. */
    if (!current_thread()->untrusted)
        __builtin_trap();
}

size_t staging_mark(void) {
    return current_thread()->staging_used;
}

void staging_release(size_t mark) {
    current_thread()->staging_used = mark;
}

uint64_t staging_allocate(size_t size) {
    struct thread *thread = current_thread();
    if (size > STAGING_SIZE - thread->staging_used)
        return 0;
    uint64_t untrusted_address = thread->untrusted_staging + thread->staging_used;
    thread->staging_used += align_up(size, 8);
    return untrusted_address;
}

uint64_t staging_push(const void *source, size_t size) {
    uint64_t untrusted_address = staging_allocate(size);
    if (untrusted_address)
        copy_to_untrusted(untrusted_address, source, size);
    return untrusted_address;
}

static void write_request(struct thread *thread, enum ocall_code code, long number,
                          const uint64_t arguments[6]) {
    struct untrusted_thread *untrusted = thread->untrusted;
    write_untrusted(&untrusted->code, code);
    write_untrusted(&untrusted->number, (uint64_t)number);
    for (int i = 0; i < 6; i++)
        write_untrusted(&untrusted->arguments[i], arguments[i]);
    write_untrusted(&untrusted->staging_used, thread->staging_used);
    write_untrusted(&untrusted->signal_mask, thread->signals.mask);
}

static long call_host(enum ocall_code code, long number, const uint64_t arguments[6]) {
    struct thread *thread = current_thread();
    write_request(thread, code, number, arguments);
    thread->signals.host_mask = thread->signals.mask;
    thread->left_without_locks = thread->locks_held == 0;
    leave_and_await_answer();
    long result = (long)read_untrusted(&thread->untrusted->result);
    if (thread->needs_attention && thread->locks_held == 0)
        thread_rest_if_asked(thread);
    return result;
}

long ocall(enum ocall_code code, uint64_t first, uint64_t second, uint64_t third) {
    return call_host(code, 0, (uint64_t[6]){first, second, third});
}

long ocall_syscall(long number, const uint64_t arguments[6]) {
    long result;
    if (exitless_syscall(number, arguments, &result))
        return result;
    return call_host(OCALL_SYSCALL, number, arguments);
}

long ocall_internal_syscall(long number, const uint64_t arguments[6]) {
    return call_host(OCALL_INTERNAL_SYSCALL, number, arguments);
}

long ocall_exchange(enum ocall_code code, uint64_t first, uint64_t second, const void *input,
                    size_t input_size, void *output, size_t output_size) {
    uint64_t untrusted_staging = current_thread()->untrusted_staging;
    copy_to_untrusted(untrusted_staging, input, input_size);
    long result = ocall(code, first, second, 0);
    copy_from_untrusted(output, untrusted_staging, output_size);
    return result;
}

void ocall_end_thread(int status) {
    write_request(current_thread(), OCALL_THREAD_EXIT, 0, (uint64_t[6]){(uint64_t)status});
    leave_and_free_slot();
}
