#include "host/thread.h"

#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/sched.h>
#include <linux/time_types.h>

#include "enclave/enclave.h"
#include "host/exitless.h"
#include "host/signals.h"
#include "host/stats.h"
#include "settings.h"

#define HOST_STACK_SIZE 0x40000

enum exec_stage { EXEC_NONE, EXEC_PREPARED, EXEC_LEADER_WAITS };

/* One mapping, followed by the staging area. The records share a page with the top of the stack. */
struct thread_memory {
    alignas(PAGE_SIZE) uint8_t platform_area[PLATFORM_THREAD_AREA_SIZE];
    uint8_t stack[HOST_STACK_SIZE - PAGE_SIZE + 0x200];
    alignas(64) struct untrusted_thread shared;
    struct host_thread thread;
};

struct untrusted_process untrusted_process;

static struct host_process first_process;
static struct host_thread *slots[THREAD_SLOT_LIMIT];
static uint32_t slots_in_use;

/* Until the platform has started there is only the first thread, and GS is not set. */
static bool has_started;

struct host_thread *current_thread(void) {
    return has_started ? platform_thread_data() : slots[0];
}

static size_t slot_of(uint64_t tcs) {
    return (tcs - THREAD_SLOTS_BASE) / THREAD_SLOT_SIZE;
}

static struct host_thread *allocate_thread(uint64_t tcs) {
    struct thread_memory *memory = allocate_pages(sizeof *memory + STAGING_SIZE);
    if (!memory) {
        return NULL;
    }
    memory->shared.staging = (uint64_t)(memory + 1);
    host_syscall(__NR_madvise, memory, sizeof *memory + STAGING_SIZE, MADV_NOHUGEPAGE);
    host_syscall(__NR_madvise, memory->shared.staging, STAGING_SIZE, MADV_WIPEONFORK);
    host_syscall(__NR_madvise, memory->shared.staging, STAGING_SIZE, MADV_DONTDUMP);
    memory->thread.shared = &memory->shared;
    memory->thread.tcs = tcs;
    memory->thread.stack_top = memory->stack + sizeof memory->stack;
    memory->thread.platform_area = memory->platform_area;

    uint32_t needed = slot_of(tcs) + 1;
    __atomic_store_n(&slots[needed - 1], &memory->thread, __ATOMIC_RELEASE);
    __atomic_fetch_max(&slots_in_use, needed, __ATOMIC_RELEASE);
    return &memory->thread;
}

static void reset_thread(struct host_thread *thread, struct host_process *process, uint64_t mask) {
    memset(thread->shared, 0, offsetof(struct untrusted_thread, signal_queue));
    thread->shared->sleep_word = 0;
    thread->shared->signal_mask = mask;
    thread->process = process;
    thread->interrupted = false;
    thread->owes_interrupt = false;
    thread->awaits_resume = false;
    thread->calls_before_exitless = 0;
    thread->counts = (struct exit_counts){};
}

static void wait_while_equal(uint32_t *word, uint32_t value) {
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) == value) {
        host_syscall(__NR_futex, word, FUTEX_WAIT, value);
    }
}

static void store_and_wake(uint32_t *word, uint32_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    host_syscall(__NR_futex, word, FUTEX_WAKE, INT32_MAX);
}

static void wait_until_gone(struct host_thread *thread) {
    for (uint32_t tid; (tid = __atomic_load_n(&thread->tid, __ATOMIC_ACQUIRE)) != 0;) {
        wait_while_equal(&thread->tid, tid);
    }
}

static void swap_slots(struct host_thread *one, struct host_thread *other) {
    uint64_t tcs = one->tcs;
    one->tcs = other->tcs;
    other->tcs = tcs;
    slots[slot_of(one->tcs)] = one;
    slots[slot_of(other->tcs)] = other;
}

void thread_become_only(struct host_thread *thread) {
    for (size_t i = 0; i < slots_in_use; i++) {
        if (slots[i] && slots[i]->tid != 0) {
            slots[i]->tid = 0;
        }
    }
    if (thread->tcs != FIRST_TCS && slots[0]) {
        swap_slots(thread, slots[0]);
    }
    thread->tid = host_syscall(__NR_set_tid_address, &thread->tid);
    first_process = (struct host_process){
        .pid = (int)thread->tid,
        .thread_count = 1,
        .leader = thread,
        .ignored_relayed_signals = thread->process->ignored_relayed_signals,
        .fatal_signals = thread->process->fatal_signals,
        .hidden = thread->process->hidden,
    };
    untrusted_process = (struct untrusted_process){};
    reset_thread(thread, &first_process, ~0ULL);
    thread->shared->tid = thread->tid;
}

struct host_thread *thread_create_first(void) {
    struct host_thread *thread = allocate_thread(FIRST_TCS);
    if (!thread) {
        fail("cannot reserve address space for the enclave; run it with `ulimit -v unlimited`");
    }
    thread->process = &first_process;
    thread_become_only(thread);
    return thread;
}

void thread_enter_at_start(struct host_thread *thread, const struct untrusted_boot *boot) {
    has_started = true;
    exitless_start();
    thread->shared->uses_exitless = settings.exitless && !settings.trace;
    thread->entry_code = ENTER_START;
    thread->entry_argument = (uint64_t)boot;
    /* A child takes no signal until its enclave has the state to handle it. */
    thread->shared->signal_mask = boot->kind == BOOT_PROGRAM ? boot->signal_mask : ~0ULL;
    reapply_signal_mask(thread);
}

struct host_thread *thread_prepare(uint64_t tcs, const struct host_thread *creator) {
    if (slot_of(tcs) >= THREAD_SLOT_LIMIT) {
        return NULL;
    }
    struct host_thread *thread = slots[slot_of(tcs)];
    thread = thread ? thread : allocate_thread(tcs);
    if (!thread) {
        return NULL;
    }
    wait_until_gone(thread);
    reset_thread(thread, creator->process, creator->shared->signal_mask);
    thread->shared->uses_exitless = false;
    thread->entry_code = ENTER_THREAD;
    thread->channel = HIDDEN_NONE;
    return thread;
}

static void begin_cloned_thread(void *argument) {
    struct host_thread *thread = argument;
    platform_thread_start(thread->platform_area, thread);
    thread->shared->tid = thread->tid;
    if (thread->process->leader == thread) {
        thread->process->pid = (int)thread->tid;
    }
    reapply_signal_mask(thread);
    thread_run(thread);
}

long thread_clone(struct host_thread *thread, uint64_t flags, int *pidfd) {
    /* The child must take no signal before it has an alternate stack and a GS base of its own. */
    uint64_t mask = block_all_signals();
    flags |= CLONE_VM | CLONE_CHILD_CLEARTID;
    flags |= flags & CLONE_THREAD ? CLONE_PARENT_SETTID : CLONE_CHILD_SETTID;
    void *parent_word = flags & CLONE_THREAD ? (void *)&thread->tid : pidfd;
    long result = clone_onto_stack(flags, thread->stack_top, parent_word, &thread->tid, thread,
                                   begin_cloned_thread);
    restore_signal_mask(mask);
    return result;
}

long thread_start(struct host_thread *creator, uint64_t tcs, uint64_t flags) {
    struct host_thread *thread = thread_prepare(tcs, creator);
    if (!thread) {
        return -EAGAIN;
    }
    bool is_exitless = creator->shared->uses_exitless || creator->calls_before_exitless != 0;
    thread->shared->uses_exitless = is_exitless && (flags & CLONE_FILES);
    flags &= CLONE_FS | CLONE_FILES | CLONE_SYSVSEM;
    __atomic_add_fetch(&creator->process->thread_count, 1, __ATOMIC_RELAXED);
    long tid = thread_clone(thread, flags | CLONE_THREAD | CLONE_SIGHAND, NULL);
    if (tid < 0) {
        __atomic_sub_fetch(&creator->process->thread_count, 1, __ATOMIC_RELAXED);
    }
    return tid;
}

static void add_counts(struct exit_counts *total, const struct exit_counts *part) {
    __atomic_add_fetch(&total->exits, part->exits, __ATOMIC_RELAXED);
    __atomic_add_fetch(&total->ocalls, part->ocalls, __ATOMIC_RELAXED);
}

[[noreturn]] static void end_thread(struct host_thread *thread, int status) {
    struct host_process *process = thread->process;
    add_counts(&process->ended_threads, &thread->counts);
    thread->counts = (struct exit_counts){};
    if (__atomic_sub_fetch(&process->thread_count, 1, __ATOMIC_ACQ_REL) == 0) {
        exitless_retire_workers();
        stats_write(process);
    }
    platform_thread_end();
    for (;;) {
        host_syscall(__NR_exit, status);
    }
}

long thread_exit(struct host_thread *thread, int status) {
    struct host_process *process = thread->process;
    block_all_signals();
    return_untaken_signals(thread);
    if (thread != process->leader) {
        end_thread(thread, status);
    }
    if (__atomic_load_n(&process->exec_stage, __ATOMIC_ACQUIRE) != EXEC_PREPARED) {
        process->leader = NULL;
        end_thread(thread, status);
    }
    store_and_wake(&process->exec_stage, EXEC_LEADER_WAITS);
    wait_while_equal(&process->exec_stage, EXEC_LEADER_WAITS);
    reapply_signal_mask(thread);
    return process->pid;
}

void threads_prepare_exec(struct host_process *process) {
    __atomic_store_n(&process->exec_stage, EXEC_PREPARED, __ATOMIC_SEQ_CST);
}

void threads_wait_for_others(struct host_thread *thread) {
    struct host_process *process = thread->process;
    for (size_t i = 0; i < slots_in_use; i++) {
        struct host_thread *other = slots[i];
        if (other && other != thread && other->process == process && other != process->leader) {
            wait_until_gone(other);
        }
    }
    /* A leader that ended before the exec began wakes nobody, hence the time limit. */
    const struct __kernel_timespec interval = {.tv_nsec = 1000000};
    while (process->leader != thread && __atomic_load_n(&process->leader, __ATOMIC_ACQUIRE) &&
           __atomic_load_n(&process->exec_stage, __ATOMIC_ACQUIRE) == EXEC_PREPARED) {
        host_syscall(__NR_futex, &process->exec_stage, FUTEX_WAIT, EXEC_PREPARED, &interval);
    }
}

long thread_hand_over_to_leader(struct host_thread *thread) {
    struct host_process *process = thread->process;
    struct host_thread *leader = process->leader;
    if (!leader || leader == thread) {
        process->exec_stage = EXEC_NONE;
        return thread->tid;
    }
    /* A TCS is bound to no host thread, so the leader can answer this thread's OCALL. */
    block_all_signals();
    struct untrusted_thread *shared = thread->shared;
    thread->shared = leader->shared;
    leader->shared = shared;
    shared->tid = leader->tid;
    swap_slots(thread, leader);
    store_and_wake(&process->exec_stage, EXEC_NONE);
    end_thread(thread, 0);
}

struct exit_counts threads_count_exits(const struct host_process *process) {
    struct exit_counts total = process->ended_threads;
    for (size_t i = 0; i < slots_in_use; i++) {
        if (slots[i] && slots[i]->process == process && slots[i]->tid != 0) {
            add_counts(&total, &slots[i]->counts);
        }
    }
    return total;
}

bool threads_include_vfork_child(int tid) {
    for (size_t i = 0; i < slots_in_use; i++) {
        if (slots[i] && slots[i]->tid == (uint32_t)tid) {
            return slots[i]->process->is_vfork_child;
        }
    }
    return false;
}

size_t threads_slots_in_use(void) {
    return __atomic_load_n(&slots_in_use, __ATOMIC_RELAXED);
}
