/* The OCALLs of a server that is recorded or replayed. The ordinary loader serves those whose
 * answers are the same in every run. */
#include "serve/ocalls.h"

#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/calls.h"
#include "audit/descriptors.h"
#include "audit/ending.h"
#include "audit/preemption/preemption.h"
#include "audit/readiness.h"
#include "audit/signals.h"
#include "audit/threads.h"
#include "audit/verdict.h"
#include "audit/waits.h"
#include "base/sockets.h"
#include "enclave/boot.h"
#include "serve/interposer.h"
#include "serve/thread_lifecycle.h"

/* A thread that neither waits nor reads the clock lets others in at one OCALL in this many. */
#define CALLS_BETWEEN_PAUSES 64

#define OCALL(name) static long serve_##name([[maybe_unused]] struct call *call)

OCALL(ordinarily) {
    struct host_thread *thread = call->thread;
    /* The kernel's mask must not follow the program's. */
    thread->applied_mask = thread->shared->signal_mask & ~ALWAYS_RELAYED_SIGNALS;
    serve_ocall(thread);
    return thread->shared->result;
}

OCALL(syscall) {
    call->is_internal = false;
    return deliver_signal(call->thread, call->signal_mask) ? OCALL_NOT_STARTED : serve_call(call);
}

OCALL(exit) {
    end_with_status((int)call->arguments[0]);
}

OCALL(die) {
    end_by_signal((int)call->arguments[0]);
}

OCALL(abort) {
    int size = (int)MIN(call->arguments[0], CAUSE_SIZE);
    message("%.*s", size, (const char *)staging_of(call->thread));
    end_with_status(LOADER_FAILURE_STATUS);
}

OCALL(thread_start) {
    struct untrusted_thread *shared = call->thread->shared;
    uint64_t tcs = call->arguments[0];
    shared->signal_mask = ALL_SIGNALS; /* which the new host thread starts with */
    long result = thread_start(call->thread, tcs, call->arguments[1], NULL);
    shared->signal_mask = call->signal_mask;
    if (result < 0) {
        fail("cannot start a thread of the server: %s; raise `ulimit -u`", error_text(result));
    }
    baton_admit(tcs);
    return server_thread_add(thread_on(tcs));
}

OCALL(thread_exit) {
    struct host_thread *thread = call->thread;
    int status = (int)call->arguments[0];
    thread->shared->signals_taken = thread->shared->signals_queued;
    forget_signals_of(thread);
    server_thread_remove(thread);
    if (!server_threads) {
        end_with_status(status);
    }
    baton_leave(thread);
    return thread_exit(thread, status);
}

OCALL(thread_interrupt) {
    for (struct server_thread *each = server_threads; each; each = each->next) {
        if (each->host->tcs == call->arguments[0]) {
            each->is_interrupted = true;
            rouse(each);
        }
    }
    return 0;
}

OCALL(signal_action) {
    note_signal_action((int)call->arguments[0], call->arguments[1]);
    return 0;
}

OCALL(clock) {
    *(struct clock_sample *)staging_of(call->thread) = clocks_at(pause_for_others(call->thread));
    return 0;
}

OCALL(placeholder) {
    return descriptor_add(serve_ordinarily(call), FILE_OR_FOLDER, false);
}

OCALL(lock_sleep) {
    sleep_on_word(call, (const uint32_t *)&untrusted_process.lock_word, call->arguments[0]);
    return 0;
}

OCALL(lock_wake) {
    untrusted_process.lock_word++;
    wake_word(&untrusted_process.lock_word);
    return 0;
}

OCALL(pipe_transfer) {
    const struct pipe_transfer *transfer = staging_of(call->thread);
    uint64_t flags = transfer->number == __NR_sendto    ? transfer->arguments[3]
                     : transfer->number == __NR_sendmsg ? transfer->arguments[2]
                                                        : 0;
    long result = serve_ordinarily(call);
    return flags & MSG_NOSIGNAL ? result : signal_broken_pipe(call->thread, result);
}

long wait_for_pipe(struct host_thread *thread, const uint64_t arguments[6]) {
    return audit_poll(
        &(struct call){thread, __NR_ppoll, arguments, .signal_mask = thread->shared->signal_mask});
}

/* A pipe's lock is held from one OCALL to the next, so its holder may be waiting for the baton. */
bool let_holder_run(struct host_thread *thread) {
    baton_pass(thread);
    return true;
}

OCALL(note_ticket) {
    static long latest;
    return ++latest;
}

OCALL(no) {
    return 0;
}

OCALL(yes) {
    return 1;
}

OCALL(new_process) {
    return refuse(-ENOSYS, "starting another process");
}

OCALL(exec) {
    fail(REFUSAL "exec; build the image from the server itself, and not from what starts it");
}

OCALL(quote) {
    return refuse(-ENOSYS, "a quote of the server's own, which runs in no enclave");
}

OCALL(sending) {
    fail(REFUSAL "sending a pipe over a socket; have the server's threads share it instead");
}

static call_server *const servers[OCALL_CODE_COUNT] = {
    [OCALL_RESTRICT_PAGES] = serve_ordinarily,
    [OCALL_RETYPE_PAGES] = serve_ordinarily,
    [OCALL_REMOVE_PAGES] = serve_ordinarily,
    [OCALL_CPUID] = serve_ordinarily,
    [OCALL_MESSAGE] = serve_ordinarily,
    [OCALL_REFUSAL] = serve_ordinarily,
    [OCALL_UNKNOWN_VARIANT] = serve_ordinarily,
    [OCALL_PIPES_START] = serve_ordinarily,
    [OCALL_COUNT_EVENT] = serve_ordinarily,

    [OCALL_SYSCALL] = serve_syscall,
    [OCALL_INTERNAL_SYSCALL] = serve_call,
    [OCALL_EXIT] = serve_exit,
    [OCALL_DIE] = serve_die,
    [OCALL_ABORT] = serve_abort,
    [OCALL_THREAD_START] = serve_thread_start,
    [OCALL_THREAD_EXIT] = serve_thread_exit,
    [OCALL_THREAD_INTERRUPT] = serve_thread_interrupt,
    [OCALL_SIGNAL_ACTION] = serve_signal_action,
    [OCALL_CLOCK] = serve_clock,
    [OCALL_PLACEHOLDER] = serve_placeholder,
    [OCALL_LOCK_SLEEP] = serve_lock_sleep,
    [OCALL_LOCK_WAKE] = serve_lock_wake,
    [OCALL_PIPE_TRANSFER] = serve_pipe_transfer,
    [OCALL_NOTE_TICKET] = serve_note_ticket,

    [OCALL_SIGNAL_MASK] = serve_no,
    [OCALL_RELAY_FATAL_SIGNALS] = serve_no,
    [OCALL_NOTE_POST] = serve_no,
    [OCALL_NOTE_TAKE] = serve_no,
    [OCALL_MAY_RAISE_LIMITS] = serve_no,
    [OCALL_MAY_SEND_LESS] = serve_no,
    [OCALL_CHANNEL_CLOSE] = serve_no,
    [OCALL_WOULD_GRANT] = serve_yes,

    [OCALL_FORK] = serve_new_process,
    [OCALL_VFORK] = serve_new_process,
    [OCALL_POSITION_CREATE] = serve_new_process,
    [OCALL_EXEC_PREPARE] = serve_exec,
    [OCALL_EXEC_IN_PLACE] = serve_exec,
    [OCALL_QUOTE_TARGET] = serve_quote,
    [OCALL_PIPE_SEND] = serve_sending,
    [OCALL_PIPE_RECEIVE] = serve_sending,
};

void serve_exit_from_enclave(struct host_thread *thread) {
    static unsigned count;
    struct untrusted_thread *shared = thread->shared;
    preemption_before_ocall();
    for (size_t i = 0; i < MIN(shared->deferred_count, DEFERRED_CALL_LIMIT); i++) {
        const uint64_t *deferred = shared->deferred_calls[i];
        serve_call(&(struct call){thread, deferred[0], (uint64_t[6]){deferred[1], deferred[2]},
                                  .is_internal = true});
    }
    shared->deferred_count = 0;
    if (shared->code >= OCALL_CODE_COUNT || !servers[shared->code]) {
        fail(REFUSAL "the runtime's request %lu; build the image with this release", shared->code);
    }
    shared->result = servers[shared->code](
        &(struct call){thread, shared->number, shared->arguments, true, shared->signal_mask});
    if (++count % CALLS_BETWEEN_PAUSES == 0) {
        pause_for_others(thread);
    }
    deliver_signal(thread, shared->signal_mask);
}
