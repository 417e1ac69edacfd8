/* The three kinds of exec: into a new enclave, within this one, and out of any. */
#include <linux/capability.h>
#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <linux/wait.h>

#include "enclave/build.h"
#include "enclave/image_file.h"
#include "enclave/image_policy.h"
#include "enclave/settings.h"
#include "host/exitless.h"
#include "host/made_files.h"
#include "host/relaunch.h"
#include "host/shuffle_timer.h"
#include "host/signals.h"
#include "host/syscall_window.h"
#include "host/temporary_folder.h"
#include "serve/descriptor_guards.h"
#include "serve/pipes/table.h"
#include "serve/process/borrowing.h"
#include "serve/process/mailboxes.h"
#include "serve/process/positions.h"
#include "serve/process/process.h"
#include "serve/thread_lifecycle.h"

/* What one loader tells the next, as a list of decimal numbers. None of it is the enclave's
 * secret. */
struct handover {
    uint64_t kept[HIDDEN_DEVICE]; /* by handle; 0 if closed */
    uint64_t channel, mailbox;
    uint64_t ignored_relayed_signals, relays_fatal_signals;
    uint64_t has_changed_root, run_start;
    struct temporary_names temporary_names;
    uint64_t pipes_are_sealed;
    struct exit_counts counts;
    uint64_t position_slots[COUNT_OF(used_position_slots)];
};

#define HANDOVER_WORDS (sizeof(struct handover) / sizeof(uint64_t))
#define HANDOVER_TEXT_SIZE                                                                         \
    (sizeof HANDOVER_VARIABLE "=" + HANDOVER_WORDS * sizeof "18446744073709551615")

static void set_close_on_exec(const struct handover *handover, int flag) {
    for (size_t handle = 0; handle < COUNT_OF(handover->kept); handle++) {
        if (handover->kept[handle]) {
            host_syscall(__NR_fcntl, handover->kept[handle], F_SETFD, flag);
        }
    }
    host_syscall(__NR_fcntl, handover->channel, F_SETFD, flag);
}

static void format_handover(char *text, size_t capacity, const struct handover *handover) {
    size_t size = format(text, capacity, HANDOVER_VARIABLE "=");
    const uint64_t *words = (const uint64_t *)handover;
    size_t count = HANDOVER_WORDS;
    while (count > 0 && words[count - 1] == 0) {
        count--;
    }
    for (size_t i = 0; i < count; i++) {
        size += format(text + size, capacity - size, "%lu,", words[i]);
    }
}

bool handover_accept(struct host_thread *thread) {
    const char *text = environment_value(HANDOVER_VARIABLE);
    if (!text) {
        return false;
    }
    struct handover handover = {};
    uint64_t *words = (uint64_t *)&handover;
    for (size_t i = 0; i < HANDOVER_WORDS; i++) {
        words[i] = take_listed_number(&text);
    }
    if (!handover.channel || !handover.kept[HIDDEN_LOADER]) {
        fail(HANDOVER_VARIABLE " is for the loader's own use; unset it");
    }
    for (enum hidden_handle handle = HIDDEN_LOADER; handle < COUNT_OF(handover.kept); handle++) {
        if (handover.kept[handle]) {
            hidden_record(handle, (int)handover.kept[handle]);
        }
    }
    thread->channel = HIDDEN_FIRST_CHANNEL;
    hidden_record(thread->channel, (int)handover.channel);
    set_close_on_exec(&handover, FD_CLOEXEC);
    thread->process->ignored_relayed_signals = handover.ignored_relayed_signals;
    thread->process->relays_fatal_signals = handover.relays_fatal_signals;
    thread->counts = handover.counts;
    has_changed_root = handover.has_changed_root;
    temporary_names = handover.temporary_names;
    run_start = handover.run_start;
    thread->process->mailbox = mailboxes_map() ? (uint32_t)handover.mailbox : 0;
    positions_map();
    if (handover.pipes_are_sealed) {
        pipes_map();
    }
    memcpy(used_position_slots, handover.position_slots, sizeof used_position_slots);
    return true;
}

/* Blocks all signals before an exec. False if one is already queued: it would be lost with this
 * enclave, so the enclave must take it first. */
static bool stop_signals(struct host_thread *thread, uint64_t *mask) {
    *mask = block_all_signals();
    if (thread->shared->signals_queued != thread->shared->signals_taken) {
        set_signal_mask(*mask);
        return false;
    }
    return true;
}

long exec_new_enclave(struct host_thread *thread) {
    uint64_t mask;
    if (!stop_signals(thread, &mask)) {
        return OCALL_NOT_STARTED;
    }
    struct handover handover = {
        .channel = hidden_descriptor(thread->channel),
        .mailbox = thread->process->mailbox,
        .ignored_relayed_signals = thread->process->ignored_relayed_signals,
        .relays_fatal_signals = thread->process->relays_fatal_signals,
        .has_changed_root = has_changed_root,
        .temporary_names = temporary_names,
        .run_start = run_start,
        .pipes_are_sealed = pipes_are_sealed,
        .counts = thread->counts,
    };
    for (enum hidden_handle handle = HIDDEN_LOADER; handle < COUNT_OF(handover.kept); handle++) {
        handover.kept[handle] = MAX(hidden_descriptor(handle), 0);
    }
    memcpy(handover.position_slots, used_position_slots, sizeof used_position_slots);
    positions_claim(); /* the claims outlast the exec */
    char handover_text[HANDOVER_TEXT_SIZE];
    format_handover(handover_text, sizeof handover_text, &handover);
    set_close_on_exec(&handover, 0);
    untie_from_parent(thread->process);
    long error = exec_loader(image.name, handover_text);
    tie_to_parent(thread->process);
    platform_after_failed_exec();
    set_close_on_exec(&handover, FD_CLOEXEC);
    set_signal_mask(mask);
    return error;
}

/* Does to the credentials what execve would: the saved ids follow the effective ones, and a user
 * other than root keeps only the ambient capabilities. */
static void reset_credentials(void) {
    uint32_t users[3] = {};
    uint32_t groups[3] = {};
    enum { REAL, EFFECTIVE, SAVED };
    host_syscall(__NR_getresuid, &users[REAL], &users[EFFECTIVE], &users[SAVED]);
    host_syscall(__NR_getresgid, &groups[REAL], &groups[EFFECTIVE], &groups[SAVED]);
    if (users[SAVED] != users[EFFECTIVE] || groups[SAVED] != groups[EFFECTIVE]) {
        host_syscall(__NR_setresgid, -1, -1, groups[EFFECTIVE]);
        host_syscall(__NR_setresuid, -1, -1, users[EFFECTIVE]);
    }
    bool is_plain = users[REAL] == users[EFFECTIVE] && groups[REAL] == groups[EFFECTIVE];
    host_syscall(__NR_prctl, PR_SET_DUMPABLE, is_plain);
    host_syscall(__NR_prctl, PR_SET_KEEPCAPS, 0);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
    if (users[REAL] == 0 || users[EFFECTIVE] == 0 || host_syscall(__NR_capget, &header, sets) < 0) {
        return;
    }
    for (int capability = 0; capability <= CAP_LAST_CAP; capability++) {
        struct __user_cap_data_struct *set = &sets[CAP_TO_INDEX(capability)];
        if ((set->permitted & CAP_TO_MASK(capability)) &&
            host_syscall(__NR_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, capability) != 1) {
            set->permitted &= ~CAP_TO_MASK(capability);
        }
        set->effective = set->permitted;
    }
    host_syscall(__NR_capset, &header, sets);
}

long exec_in_place(struct host_thread *thread) {
    struct host_process *process = thread->process;
    threads_wait_for_exec(thread);
    family_note_exec(process);
    close_descriptors_for_exec();
    exitless_retire_workers();
    exitless_forget_descriptors();
    for (; process->timer_id_end > 0; process->timer_id_end--) {
        host_syscall(__NR_timer_delete, process->timer_id_end - 1);
    }
    return exec_finish_in_leader(thread_hand_over_to_leader(thread));
}

long exec_finish_in_leader(long tid) {
    die_if_signalled(current_process());
    host_syscall(__NR_munlockall);
    shuffle_timer_stop(current_thread()); /* which may have gone with the program's timers */
    shuffle_timer_start(current_thread());
    enclave_renew_mapping(hidden_descriptor(HIDDEN_DEVICE));
    reset_credentials();
    return tid;
}

long guard_process_group([[maybe_unused]] long number, const uint64_t *arguments) {
    int pid = (int)arguments[0];
    siginfo_t info = {};
    bool is_too_late =
        pid > 0 && (int)arguments[1] >= 0 && family_saw_exec_by(pid) &&
        host_syscall(__NR_waitid, P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        host_syscall(__NR_getsid, pid) == host_syscall(__NR_getsid, 0);
    return is_too_late ? -EACCES : GUARD_PROCEED;
}

static char *list_strings(char *next, char **list, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        list[i] = next;
        next += strlen(next) + 1;
    }
    list[count] = NULL;
    return next;
}

static void set_relayed_actions(uint64_t signals, enum platform_action action) {
    for (; signals; signals &= signals - 1) {
        platform_set_signal_action(__builtin_ctzll(signals) + 1, action, SA_RESTART);
    }
}

long exec_on_host(struct host_thread *thread, int directory, int flags, uint64_t *counts) {
    uint64_t mask;
    if (!stop_signals(thread, &mask)) {
        return OCALL_NOT_STARTED;
    }
    die_if_signalled(thread->process);
    enum { ARGUMENT_COUNT, VARIABLE_COUNT, COUNT_WORDS };
    char *path = (char *)(counts + COUNT_WORDS);
    char **arguments = (char **)(thread->shared->staging + thread->shared->staging_used);
    char **environment = arguments + counts[ARGUMENT_COUNT] + 1;
    list_strings(list_strings(path + round_up(strlen(path) + 1, sizeof(uint64_t)), arguments,
                              counts[ARGUMENT_COUNT]),
                 environment, counts[VARIABLE_COUNT]);

    uint64_t ignored = thread->process->ignored_relayed_signals;
    platform_before_exec();
    set_relayed_actions(ignored, PLATFORM_IGNORE);
    const uint64_t call[6] = {directory, (uint64_t)path, (uint64_t)arguments, (uint64_t)environment,
                              flags};
    untie_from_parent(thread->process);
    refuse_interrupts(thread, true);
    /* The new program inherits the mask, so signals are let in for this last moment. One that it
     * blocks would stay pending, so an interrupt is let in first. */
    set_signal_mask(~ALWAYS_RELAYED_SIGNALS);
    set_signal_mask(thread->shared->signal_mask);
    long error =
        syscall_unless_signalled(__NR_execveat, call, thread->shared, &thread->interrupted);
    block_all_signals();
    refuse_interrupts(thread, false);
    tie_to_parent(thread->process);
    thread->interrupted = false;
    set_relayed_actions(ignored, PLATFORM_HANDLE);
    platform_after_failed_exec();
    reapply_signal_mask(thread);
    return error;
}
