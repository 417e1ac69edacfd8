#include "serve/ocalls.h"

#include <linux/capability.h>
#include <linux/fcntl.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <linux/mman.h>

#include "abi/debugger.h"
#include "base/sockets.h"
#include "enclave/boot.h"
#include "enclave/clock.h"
#include "enclave/settings.h"
#include "host/exitless.h"
#include "host/finish.h"
#include "host/hidden_descriptors.h"
#include "host/shuffle_timer.h"
#include "host/signals.h"
#include "host/stats.h"
#include "host/store.h"
#include "serve/event_counter.h"
#include "serve/own_names.h"
#include "serve/page_changes.h"
#include "serve/pipes/guards.h"
#include "serve/pipes/relay.h"
#include "serve/pipes/table.h"
#include "serve/pipes/transfer.h"
#include "serve/process/mailboxes.h"
#include "serve/process/positions.h"
#include "serve/process/process.h"
#include "serve/quote/quoting.h"
#include "serve/refusals.h"
#include "serve/syscalls.h"
#include "serve/temporary_paths.h"
#include "serve/thread_lifecycle.h"
#include "serve/trace/trace.h"

/* This much of the staging area is never given back to the kernel. */
#define KEPT_STAGING_SIZE 0x400000
#define MESSAGE_LIMIT 4096

/* Defines serve_NAME. abi/boundary.h gives the arguments and the result of each. */
#define OCALL(name)                                                                                \
    static long serve_##name([[maybe_unused]] struct host_thread *thread,                          \
                             [[maybe_unused]] const uint64_t *arguments)

static void trace(const struct host_thread *thread) {
    if (settings.trace) {
        trace_ocall(thread->shared);
    }
}

static long run_syscall(struct host_thread *thread, long (*run)(struct host_thread *)) {
    if (!settings.exitless) {
        return run_with_temporary_paths(thread, run);
    }
    exitless_before_ordinary_call(thread, changes_rights(thread->shared->number));
    long result = run_with_temporary_paths(thread, run);
    exitless_after_ordinary_call(thread);
    return result;
}

OCALL(syscall) {
    if (!pipes_are_sealed) {
        return run_syscall(thread, run_program_syscall);
    }
    long refusal = pipes_before_call(thread);
    return refusal ?: pipes_after_call(thread, run_syscall(thread, run_program_syscall));
}

OCALL(internal_syscall) {
    long result = run_syscall(thread, run_internal_syscall);
    note_settle(thread, result);
    if (thread->shared->number == __NR_kill && result == 0) {
        fatal_signal_was_sent(thread, (int)arguments[0], (int)arguments[1]);
    }
    return result;
}

OCALL(exitless_finish) {
    long result = 0;
    return exitless_take_back(thread, arguments[0], &result) ? serve_syscall(thread, arguments)
                                                             : result;
}

OCALL(exit) {
    trace(thread);
    die_if_signalled(thread->process);
    process_finish(thread->process);
    return host_syscall(__NR_exit_group, arguments[0]);
}

OCALL(die) {
    trace(thread);
    die_if_signalled(thread->process);
    process_finish(thread->process);
    die_of_signal((int)arguments[0]);
}

OCALL(message) {
    message("%.*s", (int)MIN(arguments[0], MESSAGE_LIMIT), (const char *)staging_of(thread));
    return 0;
}

OCALL(abort) {
    serve_message(thread, arguments);
    return serve_exit(thread, (const uint64_t[]){LOADER_FAILURE_STATUS});
}

OCALL(restrict_pages) {
    return enclave_restrict_pages(arguments[0], arguments[1], arguments[2]);
}

OCALL(retype_pages) {
    return enclave_retype_pages(arguments[0], arguments[1], arguments[2]);
}

OCALL(remove_pages) {
    return enclave_remove_pages(arguments[0], arguments[1]);
}

OCALL(thread_start) {
    return thread_start(thread, arguments[0], arguments[1], (void *)arguments[2]);
}

/* thread_exit returns only in a leader that now finishes another thread's exec. */
OCALL(thread_exit) {
    pipe_drop_piece(thread);
    return exec_finish_in_leader(thread_exit(thread, (int)arguments[0]));
}

OCALL(thread_interrupt) {
    return (arguments[1] ? interrupt_thread_inside : interrupt_thread)(thread_on(arguments[0]));
}

OCALL(signal_action) {
    return set_signal_action(thread->process, (int)arguments[0], arguments[1], arguments[2]);
}

/* serve_ocall has already applied the mask. */
OCALL(signal_mask) {
    return 0;
}

OCALL(clock) {
    sample_clock(staging_of(thread));
    renew_clock_line(&untrusted_process.clock, staging_of(thread));
    return 0;
}

OCALL(cpuid) {
    platform_cpuid(arguments[0], arguments[1], staging_of(thread));
    return 0;
}

OCALL(map_blob) {
    return store_map_blob(staging_of(thread), arguments[0]);
}

static long create_placeholder(void *flags) {
    return host_syscall(__NR_memfd_create, "enclave-file", *(const unsigned *)flags);
}

OCALL(placeholder) {
    unsigned flags = MFD_ALLOW_SEALING | (arguments[0] ? MFD_CLOEXEC : 0);
    long fd = create_placeholder(&flags);
    if (fd == -EMFILE && arguments[1]) {
        hidden_lock();
        fd = with_spare_descriptors(create_placeholder, &flags);
        hidden_unlock();
    }
    if (fd >= 0) {
        host_syscall(__NR_fcntl, fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL);
    }
    return fd;
}

OCALL(fork) {
    return process_fork(thread, arguments[0], (void *)arguments[2]);
}

OCALL(vfork) {
    return process_vfork(thread, arguments[0], arguments[1], (void *)arguments[2]);
}

OCALL(exec_enclave) {
    return exec_new_enclave(thread);
}

OCALL(exec_prepare) {
    threads_prepare_exec(thread);
    return 0;
}

OCALL(exec_in_place) {
    return exec_in_place(thread);
}

OCALL(exec_host) {
    return exec_on_host(thread, (int)arguments[0], (int)arguments[1], (uint64_t *)arguments[2]);
}

OCALL(channel_send) {
    return channel_send(thread, arguments[0], arguments[1]);
}

OCALL(channel_receive) {
    return channel_receive(thread, arguments[0], arguments[1]);
}

OCALL(channel_close) {
    channel_close(thread, arguments[0]);
    return 0;
}

OCALL(quote_target) {
    return quote_target_info(staging_of(thread));
}

OCALL(quote) {
    return quote_make((void *)arguments[0], arguments[1]);
}

OCALL(lock_sleep) {
    host_syscall(__NR_futex, &untrusted_process.lock_word, FUTEX_WAIT_PRIVATE, arguments[0]);
    return 0;
}

OCALL(lock_wake) {
    __atomic_add_fetch(&untrusted_process.lock_word, 1, __ATOMIC_SEQ_CST);
    host_syscall(__NR_futex, &untrusted_process.lock_word, FUTEX_WAKE_PRIVATE, INT32_MAX);
    return 0;
}

OCALL(log_use) {
    return append_to_log((const char *)arguments[0], (const void *)arguments[1], arguments[2]);
}

OCALL(refusal) {
    report_refusal(arguments[0], (const void *)arguments[1], arguments[2]);
    return 0;
}

OCALL(verdict) {
    report_verdict((int)arguments[0], (const char *)arguments[1]);
    return 0;
}

OCALL(unknown_variant) {
    stats_count_unknown_variant(arguments[0], arguments[1]);
    return 0;
}

OCALL(may_send_less) {
    uint32_t type = 0, size = sizeof type;
    long flags = host_syscall(__NR_fcntl, arguments[0], F_GETFL);
    if (flags < 0 || !(flags & O_NONBLOCK)) {
        return false;
    }
    host_syscall(__NR_getsockopt, arguments[0], SOL_SOCKET, SO_TYPE, &type, &size);
    return type == SOCK_STREAM || host_syscall(__NR_fcntl, arguments[0], F_GETPIPE_SZ) > 0;
}

OCALL(clear_directory) {
    return clear_own_names((int)arguments[0]);
}

OCALL(would_grant) {
    long address = host_syscall(__NR_mmap, 0, arguments[0], PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (address >= 0) {
        host_syscall(__NR_munmap, address, arguments[0]);
    }
    return address >= 0;
}

OCALL(may_raise_limits) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    host_syscall(__NR_capget, &header, sets);
    return (sets[0].effective & CAP_TO_MASK(CAP_SYS_RESOURCE)) != 0;
}

OCALL(debugger) {
    const uint64_t *event = (const uint64_t *)arguments[0];
    host_syscall(DEBUGGER_SYSCALL, event[0], event[1], event[2], event[3], event[4], event[5]);
    return 0;
}

OCALL(note_ticket) {
    return note_ticket();
}

OCALL(note_post) {
    return note_post(staging_of(thread));
}

OCALL(note_take) {
    return note_take(thread->process, staging_of(thread));
}

OCALL(position_create) {
    return position_create(thread);
}

OCALL(position_lock) {
    position_lock(thread, arguments[0]);
    return 0;
}

OCALL(position_unlock) {
    position_unlock(thread, arguments[0]);
    return 0;
}

OCALL(position_forget) {
    position_forget(arguments[0]);
    return 0;
}

OCALL(relay_fatal_signals) {
    relay_fatal_signals(thread->process);
    return 0;
}

OCALL(pipes_start) {
    pipes_create();
    return 0;
}

OCALL(pipe_transfer) {
    return pipe_transfer(thread, (long)arguments[0]);
}

OCALL(pipe_send) {
    pipe_send(thread, (int)arguments[0]);
    return 0;
}

OCALL(pipe_receive) {
    return pipe_receive(thread, (int)arguments[0]);
}

OCALL(count_event) {
    count_event((int)arguments[0]);
    return 0;
}

static long (*const servers[OCALL_CODE_COUNT])(struct host_thread *, const uint64_t *) = {
    [OCALL_SYSCALL] = serve_syscall,
    [OCALL_INTERNAL_SYSCALL] = serve_internal_syscall,
    [OCALL_EXIT] = serve_exit,
    [OCALL_DIE] = serve_die,
    [OCALL_MESSAGE] = serve_message,
    [OCALL_ABORT] = serve_abort,
    [OCALL_RESTRICT_PAGES] = serve_restrict_pages,
    [OCALL_RETYPE_PAGES] = serve_retype_pages,
    [OCALL_REMOVE_PAGES] = serve_remove_pages,
    [OCALL_THREAD_START] = serve_thread_start,
    [OCALL_THREAD_EXIT] = serve_thread_exit,
    [OCALL_THREAD_INTERRUPT] = serve_thread_interrupt,
    [OCALL_SIGNAL_ACTION] = serve_signal_action,
    [OCALL_SIGNAL_MASK] = serve_signal_mask,
    [OCALL_CLOCK] = serve_clock,
    [OCALL_CPUID] = serve_cpuid,
    [OCALL_MAP_BLOB] = serve_map_blob,
    [OCALL_PLACEHOLDER] = serve_placeholder,
    [OCALL_FORK] = serve_fork,
    [OCALL_VFORK] = serve_vfork,
    [OCALL_EXEC_ENCLAVE] = serve_exec_enclave,
    [OCALL_EXEC_PREPARE] = serve_exec_prepare,
    [OCALL_EXEC_IN_PLACE] = serve_exec_in_place,
    [OCALL_EXEC_HOST] = serve_exec_host,
    [OCALL_CHANNEL_SEND] = serve_channel_send,
    [OCALL_CHANNEL_RECEIVE] = serve_channel_receive,
    [OCALL_CHANNEL_CLOSE] = serve_channel_close,
    [OCALL_EXITLESS_FINISH] = serve_exitless_finish,
    [OCALL_QUOTE_TARGET] = serve_quote_target,
    [OCALL_QUOTE] = serve_quote,
    [OCALL_LOCK_SLEEP] = serve_lock_sleep,
    [OCALL_LOCK_WAKE] = serve_lock_wake,
    [OCALL_LOG_USE] = serve_log_use,
    [OCALL_DEBUGGER] = serve_debugger,
    [OCALL_NOTE_TICKET] = serve_note_ticket,
    [OCALL_NOTE_POST] = serve_note_post,
    [OCALL_NOTE_TAKE] = serve_note_take,
    [OCALL_POSITION_CREATE] = serve_position_create,
    [OCALL_POSITION_LOCK] = serve_position_lock,
    [OCALL_POSITION_UNLOCK] = serve_position_unlock,
    [OCALL_POSITION_FORGET] = serve_position_forget,
    [OCALL_RELAY_FATAL_SIGNALS] = serve_relay_fatal_signals,
    [OCALL_PIPES_START] = serve_pipes_start,
    [OCALL_PIPE_TRANSFER] = serve_pipe_transfer,
    [OCALL_PIPE_SEND] = serve_pipe_send,
    [OCALL_PIPE_RECEIVE] = serve_pipe_receive,
    [OCALL_REFUSAL] = serve_refusal,
    [OCALL_VERDICT] = serve_verdict,
    [OCALL_UNKNOWN_VARIANT] = serve_unknown_variant,
    [OCALL_MAY_SEND_LESS] = serve_may_send_less,
    [OCALL_COUNT_EVENT] = serve_count_event,
    [OCALL_CLEAR_DIRECTORY] = serve_clear_directory,
    [OCALL_WOULD_GRANT] = serve_would_grant,
    [OCALL_MAY_RAISE_LIMITS] = serve_may_raise_limits,
};

/* Frees the staging pages of a large call. The enclave reads its answer after the OCALL has
 * returned, so that waits until the next small call. */
static void trim_staging(struct host_thread *thread) {
    uint64_t used = thread->shared->staging_used;
    if (used > KEPT_STAGING_SIZE) {
        thread->staging_peak = MAX(thread->staging_peak, MIN(used, STAGING_SIZE));
    } else if (thread->staging_peak != 0) {
        host_syscall(__NR_madvise, thread->shared->staging + KEPT_STAGING_SIZE,
                     thread->staging_peak - KEPT_STAGING_SIZE, MADV_DONTNEED);
        thread->staging_peak = 0;
    }
}

void serve_ocall(struct host_thread *thread) {
    uint64_t code = thread->shared->code;
    thread->counts.ocalls++;
    trim_staging(thread);
    apply_signal_mask(thread);
    bool is_known = code < OCALL_CODE_COUNT && servers[code];
    long result = is_known ? servers[code](thread, thread->shared->arguments) : -ENOSYS;
    thread->shared->result = result;
    trace(thread);
    relay_print();
}
