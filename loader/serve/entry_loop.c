#include "serve/entry_loop.h"

#include <linux/time_types.h>

#include "enclave/build.h"
#include "enclave/image_policy.h"
#include "host/finish.h"
#include "host/shuffle_timer.h"
#include "host/signals.h"
#include "platform/platform.h"
#include "serve/interposer.h"
#include "serve/page_changes.h"

/* The enclave may find no record of a fault in its SSA. Either an interrupt has overwritten the
 * record, and resuming brings the fault back; or the fault is of a kind that leaves none, or the
 * ERESUME itself fails. After this many in a row it is not the first, and the process dies. */
#define UNEXPLAINED_FAULT_LIMIT 16

/* A thread that faults on a page while another's fault is adding it gets no page, and may fault for
 * as long as the other is kept from running. It tries again at once, and then with pauses. */
#define PROMPT_RETRIES 4096
#define RETRY_PAUSE_NANOSECONDS 1000000
#define PATIENCE_SECONDS 5
#define PAUSED_RETRIES (PATIENCE_SECONDS * (1000000000 / RETRY_PAUSE_NANOSECONDS))

/* The faults at one address that a thread has had in a row, and that the enclave has not taken. */
struct fault_streak {
    uint64_t address;
    unsigned unexplained, without_page;
};

[[noreturn]] static void fail_at_fault(const char *where, const struct sgx_enclave_run *run) {
    fail("%s: %s (exception %u, code 0x%x, address 0x%lx); if the machine was suspended, the "
         "enclave is lost and the program must be started again",
         image.name, where, run->exception_vector, run->exception_error_code,
         (uint64_t)run->exception_addr);
}

/* A thread that stops the enclave closes it before it says why. Gives that thread time to end the
 * process, so that this one's refused entry does not hide the cause. */
static void give_way_to_abort(const struct host_thread *thread) {
    if (__atomic_load_n(&thread->process->thread_count, __ATOMIC_RELAXED) > 1) {
        block_all_signals();
        host_syscall(__NR_nanosleep, &(struct __kernel_timespec){.tv_sec = 1});
    }
}

/* Tells the enclave of a signal that came while the handler could not enter. */
static void await_resume(struct host_thread *thread) {
    thread->awaits_resume = true;
    if (thread->owes_interrupt) {
        struct sgx_enclave_run run = {.tcs = thread->tcs};
        thread->owes_interrupt = false;
        platform_enter(ENTER_INTERRUPT, (uint64_t)thread->shared, 0, ENCLU_EENTER, &run);
        thread->counts.exits++;
    }
}

/* Enters the enclave's fault handler, which edits the saved registers. False if it found no fault
 * recorded. */
static bool report_fault(struct host_thread *thread) {
    struct sgx_enclave_run run = {.tcs = thread->tcs};
    thread->owes_interrupt = false;
    long answer = platform_enter(ENTER_FAULT, (uint64_t)thread->shared, 0, ENCLU_EENTER, &run);
    thread->counts.exits++;
    if (run.function != ENCLU_EEXIT) {
        fail_at_fault("the enclave's fault handler failed", &run);
    }
    await_resume(thread);
    return answer != EXIT_REFUSED;
}

static void wait_for_page(struct fault_streak *streak) {
    if (++streak->without_page > PROMPT_RETRIES + PAUSED_RETRIES) {
        fail("%s: the kernel has given the enclave no page at 0x%lx for %d seconds, so the "
             "machine's enclave memory is used up; end some enclaves, or restart those that have "
             "run long",
             image.name, streak->address, PATIENCE_SECONDS);
    }
    struct __kernel_timespec pause = {.tv_nsec = RETRY_PAUSE_NANOSECONDS};
    while (streak->without_page > PROMPT_RETRIES &&
           host_syscall(__NR_nanosleep, &pause, &pause) == -EINTR) {
    }
}

/* A touch during a page's removal can leave the page tables leading to the page that is gone. The
 * kernel then never sees a reason to add another, and the runtime faults as it accepts one. */
static void renew_page(uint64_t address) {
    long result = enclave_renew_page(address);
    if (result < 0) {
        fail("%s: cannot map the enclave's page at 0x%lx anew: %s; raise vm.max_map_count, and let "
             "the program keep its right to map memory as writable and executable",
             image.name, address, error_text(result));
    }
}

static void take_fault(struct host_thread *thread, const struct sgx_enclave_run *run,
                       struct fault_streak *streak) {
    uint64_t address = run->exception_addr;
    bool is_dynamic = run->exception_vector == VECTOR_PF && !image_is_sgx1() &&
                      address >= LOWEST_PAGE && address < image.trailer.enclave_size;
    bool has_no_page =
        is_dynamic && !(run->exception_error_code & (PAGE_FAULT_PRESENT | PAGE_FAULT_KEY));
    bool is_programs = is_dynamic && (address < RUNTIME_BASE || address >= RUNTIME_END);
    if (address != streak->address) {
        *streak = (struct fault_streak){.address = address};
    }
    if (has_no_page && is_programs) {
        /* These addresses are mapped with all rights, so only the kernel can be the cause. The
         * enclave could do nothing, and is not told. */
        await_resume(thread);
        wait_for_page(streak);
    } else if (report_fault(thread)) {
        *streak = (struct fault_streak){};
    } else if (has_no_page) {
        wait_for_page(streak);
    } else if (++streak->unexplained > UNEXPLAINED_FAULT_LIMIT) {
        give_way_to_abort(thread);
        process_finish(thread->process);
        die_of_signal(run->exception_vector == VECTOR_SS ? SIGBUS : SIGSEGV);
    } else if (is_programs && streak->unexplained > 1) { /* the first may be an interrupt's doing */
        renew_page(address);
    }
}

void thread_run(struct host_thread *thread) {
    struct sgx_enclave_run run = {};
    unsigned leaf = ENCLU_EENTER;
    struct fault_streak streak = {};
    thread_begins(thread);
    for (;;) {
        /* EENTER and ERESUME share this call, since an exit restores the stack of the EENTER. */
        run.tcs = thread->tcs;
        thread->uses_enclave = true;
        long answer = platform_enter(thread->entry_code, (uint64_t)thread->shared,
                                     thread->entry_argument, leaf, &run);
        thread->awaits_resume = false;
        thread->counts.exits++;
        if (run.function == ENCLU_EEXIT && answer == 0) {
            streak = (struct fault_streak){};
            leaf = ENCLU_EENTER;
            thread->entry_code = ENTER_RETURN;
            thread->uses_enclave = false;
            if (shuffle_interval_ms) {
                settle_interrupts(thread);
            }
            serve_exit_from_enclave(thread);
        } else if (run.function == ENCLU_EEXIT && is_start_code(thread->entry_code)) {
            fail("%s: the image is damaged (its runtime does not match the measured hash); copy or "
                 "build it again",
                 image.name);
        } else if (run.function == ENCLU_EEXIT) {
            give_way_to_abort(thread);
            fail("%s: the enclave refused entry %lu; check the image with `sgxrewrite verify`",
                 image.name, thread->entry_code);
        } else if (run.function == ENCLU_ERESUME) {
            take_fault(thread, &run, &streak);
            leaf = ENCLU_ERESUME;
        } else {
            fail_at_fault("the enclave cannot be entered", &run);
        }
    }
}
