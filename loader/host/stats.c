#include "host/stats.h"

#include <linux/fcntl.h>

#include "enclave/boot.h"
#include "enclave/build.h"
#include "enclave/settings.h"
#include "host/exitless.h"
#include "platform/platform.h"
#include "syscall_names.h"

#define LINE_LIMIT 16384
#define FILE_MODE 0666 /* before the umask */

/* The fields of an entry of `refused_variants`. */
#define VARIANT_NUMBER_SHIFT 48
#define VARIANT_FIRST_KEY_SHIFT 32

void stats_count_unknown_variant(uint64_t number, uint64_t key) {
    struct untrusted_counters *counters = &untrusted_process.counters;
    uint64_t name = number << VARIANT_NUMBER_SHIFT | key;
    for (size_t i = 0; i < COUNT_OF(counters->refused_variants); i++) {
        uint64_t found = 0;
        if (__atomic_compare_exchange_n(&counters->refused_variants[i], &found, name, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
            found == name) {
            return;
        }
    }
    __atomic_fetch_or(&counters->refused_syscalls[number / WORD_BITS], 1ULL << number % WORD_BITS,
                      __ATOMIC_RELAXED);
}

void stats_open(void) {
    const char *path = environment_value("SGXREWRITE_STATS");
    if (!path || !*path) {
        return;
    }
    long result =
        host_syscall(__NR_open, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, FILE_MODE);
    if (result >= 0) {
        result = hidden_adopt(HIDDEN_STATS, (int)result);
    }
    if (result < 0) {
        fail("SGXREWRITE_STATS: cannot append to %s: %s; name a file that you can write", path,
             error_text(result));
    }
}

struct line {
    char text[LINE_LIMIT];
    size_t size;
};

[[gnu::format(printf, 2, 3)]] static void append(struct line *line, const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    line->size += format_list(line->text + line->size, LINE_LIMIT - line->size, text, arguments);
    va_end(arguments);
}

/* Begins a string in a list; the caller ends it. */
static void append_syscall_name(struct line *line, uint64_t number) {
    append(line, line->text[line->size - 1] == '[' ? "\"" : ", \"");
    if (number < SYSCALL_COUNT && syscall_names[number]) {
        append(line, "%s", syscall_names[number]);
    } else {
        append(line, "%lu", number);
    }
}

static void append_refused(struct line *line, const struct untrusted_counters *counters) {
    for (uint64_t number = 0; number < COUNT_OF(counters->refused_syscalls) * WORD_BITS; number++) {
        if (counters->refused_syscalls[number / WORD_BITS] >> (number % WORD_BITS) & 1) {
            append_syscall_name(line, number);
            append(line, "\"");
        }
    }
    for (size_t i = 0; i < COUNT_OF(counters->refused_variants); i++) {
        uint64_t variant = counters->refused_variants[i];
        uint16_t first_key = variant >> VARIANT_FIRST_KEY_SHIFT;
        if (variant != 0) {
            append_syscall_name(line, variant >> VARIANT_NUMBER_SHIFT);
            append(line, first_key ? "(0x%x," : "(", first_key);
            append(line, "0x%x)\"", (uint32_t)variant);
        }
    }
}

static void write_line(const struct host_process *process) {
    /* A vfork child runs in its parent's enclave, whose line has the enclave's own counts. */
    struct untrusted_counters inside = {};
    struct platform_counters unseen = {};
    struct page_counts pages = {};
    if (!process->is_vfork_child) {
        inside = untrusted_process.counters;
        unseen = platform_counters();
        pages = page_counts;
    }
    struct exit_counts counts = threads_count_exits(process);
    struct line line;
    line.size = 0;
    append(&line, "{\"pid\": %d, \"backend\": \"%s\", ", process->pid,
           backend_name(settings.backend));
    append(&line, "\"exits\": %lu, \"ocalls\": %lu, \"exitless_calls\": %lu, ", counts.exits,
           counts.ocalls, process->is_vfork_child ? 0 : exitless_call_count());
    append(&line, "\"traps\": %lu, \"syscall_traps\": %lu, ", inside.traps, inside.syscall_traps);
    append(&line, "\"added_pages\": %lu, \"removed_pages\": %lu, ",
           pages.unmeasured + inside.accepted_pages, pages.removed);
    append(&line, "\"measured_pages\": %lu, \"narrowed_pages\": %lu, ", pages.measured,
           pages.narrowed);
    append(&line, "\"faulted_pages\": %lu, \"injected_exits\": %lu, ", unseen.added_pages,
           unseen.injected_exits);
    append(&line, "\"pinned_pages\": %lu, ", unseen.pinned_pages);
    append(&line, "\"shuffles\": %lu, \"longest_shuffle_nanoseconds\": %lu, ",
           process->is_vfork_child ? 0 : untrusted_process.shuffles,
           process->is_vfork_child ? 0 : untrusted_process.longest_shuffle_nanoseconds);
    append(&line, "\"refused_syscalls\": [");
    append_refused(&line, &inside);
    append(&line, "]}\n");
    host_syscall(__NR_write, hidden_descriptor(HIDDEN_STATS), line.text, line.size);
}

bool stats_are_wanted(void) {
    return hidden_descriptor(HIDDEN_STATS) >= 0;
}

void stats_write(struct host_process *process) {
    if (!stats_are_wanted()) {
        return;
    }
    /* Of several threads that end the process at once, one writes, and the others wait for that. */
    block_all_signals();
    lock_acquire(&process->stats_lock);
    if (!process->has_written_stats) {
        write_line(process);
        process->has_written_stats = true;
    }
    lock_release(&process->stats_lock);
}
