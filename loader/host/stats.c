#include "host/stats.h"

#include <linux/fcntl.h>

#include "host/signals.h"
#include "settings.h"

#define LINE_LIMIT 16384
#define WORD_BITS 64

void stats_open(void) {
    const char *path = environment_value("SGXREWRITE_STATS");
    if (!path || !*path) {
        return;
    }
    long result = host_syscall(__NR_open, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (result >= 0) {
        result = hidden_adopt(HIDDEN_STATS, (int)result);
    }
    if (result < 0) {
        fail("SGXREWRITE_STATS: cannot append to %s: %s; name a file that you can write", path,
             error_text(result));
    }
}

static size_t format_refused(char *line, size_t capacity, const uint64_t *bits, size_t word_count) {
    size_t size = 0;
    for (size_t number = 0; number < word_count * WORD_BITS; number++) {
        if (!(bits[number / WORD_BITS] >> (number % WORD_BITS) & 1)) {
            continue;
        }
        const char *separator = size ? ", " : "";
        size += format(line + size, capacity - size, "%s\"%zu\"", separator, number);
    }
    return size;
}

void stats_write(struct host_process *process) {
    /* Of several threads that end the process at once, one writes, and the others wait for that. */
    if (hidden_descriptor(HIDDEN_STATS) < 0) {
        return;
    }
    block_all_signals();
    lock_acquire(&process->stats_lock);
    if (process->has_written_stats) {
        lock_release(&process->stats_lock);
        return;
    }
    /* A vfork child runs in its parent's enclave, whose line has the enclave's own counts. */
    static const struct untrusted_counters none;
    const struct untrusted_counters *inside =
        process->is_vfork_child ? &none : &untrusted_process.counters;
    struct platform_counters unseen =
        process->is_vfork_child ? (struct platform_counters){} : platform_counters();
    struct exit_counts counts = threads_count_exits(process);
    char line[LINE_LIMIT];
    size_t size = format(line, sizeof line,
                         "{\"pid\": %d, \"backend\": \"%s\", \"exits\": %lu, \"ocalls\": %lu, "
                         "\"exitless_calls\": %lu, \"traps\": %lu, \"syscall_traps\": %lu, "
                         "\"added_pages\": %lu, \"injected_exits\": %lu, \"refused_syscalls\": [",
                         process->pid, backend_name(settings.backend), counts.exits, counts.ocalls,
                         counts.exitless_calls, inside->traps, inside->syscall_traps,
                         unseen.added_pages, unseen.injected_exits);
    size += format_refused(line + size, sizeof line - size, inside->refused_syscalls,
                           COUNT_OF(inside->refused_syscalls));
    size += format(line + size, sizeof line - size, "]}\n");
    host_syscall(__NR_write, hidden_descriptor(HIDDEN_STATS), line, size);
    process->has_written_stats = true;
    lock_release(&process->stats_lock);
}
