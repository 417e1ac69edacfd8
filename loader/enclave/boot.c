#include "enclave/boot.h"

#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/resource.h>
#include <linux/time.h>

#include "enclave/enclave.h"
#include "enclave/image.h"
#include "host/signals.h"
#include "host/thread.h"
#include "platform/platform.h"
#include "settings.h"

#define EXTENDED_LEAVES 0x80000000
#define NANOSECONDS_PER_SECOND 1000000000
/* A bracket of TSC readings wider than this means that the thread was preempted. */
#define CLOCK_BRACKET_CYCLES 4000
#define CLOCK_ATTEMPTS 4
#define STANDARD_STREAM_COUNT 3

static struct untrusted_boot boot;

/* What glibc, Go and OpenSSL ask for when they start. */
static const struct {
    uint32_t leaf, subleaf_count;
} common_leaves[] = {
    {0x0, 1},        {0x1, 1},        {0x2, 1},        {0x4, 5},        {0x7, 3},
    {0xb, 3},        {0xd, 2},        {0x14, 1},       {0x15, 1},       {0x16, 1},
    {0x19, 1},       {0x24, 1},       {0x80000000, 1}, {0x80000001, 1}, {0x80000005, 1},
    {0x80000006, 1}, {0x80000007, 1}, {0x80000008, 1}, {0x8000001d, 5}, {0x80000021, 1},
};

static void answer_common_leaves(void) {
    uint32_t highest = 0;
    for (size_t i = 0; i < COUNT_OF(common_leaves); i++) {
        uint32_t leaf = common_leaves[i].leaf;
        bool starts_range = leaf % EXTENDED_LEAVES == 0;
        if (!starts_range && leaf > highest) {
            continue;
        }
        for (uint32_t subleaf = 0; subleaf < common_leaves[i].subleaf_count; subleaf++) {
            struct cpuid_answer *answer = &boot.cpuid[boot.cpuid_count++];
            *answer = (struct cpuid_answer){.leaf = leaf, .subleaf = subleaf};
            platform_cpuid(leaf, subleaf, answer->registers);
            highest = starts_range ? answer->registers[0] : highest;
        }
    }
}

static uint64_t read_clock(int clock) {
    static long (*vdso_clock)(int, struct __kernel_timespec *);
    /* The vDSO reads the TSC, which the model of an SGX1 processor makes trap. */
    if (!vdso_clock && processor_has_sgx2()) {
        vdso_clock = vdso_function("__vdso_clock_gettime");
    }
    struct __kernel_timespec time = {};
    if (vdso_clock) {
        vdso_clock(clock, &time);
    } else {
        host_syscall(__NR_clock_gettime, clock, &time);
    }
    return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static uint64_t read_tsc(void) {
    uint32_t low = 0;
    uint32_t high = 0;
    if (processor_has_sgx2()) {
        __asm__ volatile("lfence; rdtsc" : "=a"(low), "=d"(high));
    }
    return (uint64_t)high << 32 | low;
}

void sample_clock(struct clock_sample *sample) {
    for (int attempt = 0; attempt < CLOCK_ATTEMPTS; attempt++) {
        uint64_t before = read_tsc();
        sample->realtime_nanoseconds = read_clock(CLOCK_REALTIME);
        sample->monotonic_nanoseconds = read_clock(CLOCK_MONOTONIC);
        sample->boottime_nanoseconds = read_clock(CLOCK_BOOTTIME);
        uint64_t bracket = read_tsc() - before;
        sample->tsc = before + bracket / 2;
        if (bracket <= CLOCK_BRACKET_CYCLES) {
            return;
        }
    }
}

void boot_note_inherited_signals(void) {
    boot.ignored_signals = ignored_signals();
    boot.signal_mask = block_all_signals();
}

const struct untrusted_boot *boot_for_child(enum boot_kind kind) {
    boot.kind = kind;
    boot.flags = (settings.trace ? BOOT_TRACE : 0) | (settings.debugger ? BOOT_DEBUGGER : 0);
    boot.process = (uint64_t)&untrusted_process;
    boot.image = (uint64_t)image.bytes;
    bool is_thin = image.trailer.flags & IMAGE_THIN;
    boot.blob_table = is_thin ? 0 : (uint64_t)image_part(image.trailer.blob_table);
    boot.uid = host_syscall(__NR_getuid);
    boot.euid = host_syscall(__NR_geteuid);
    boot.gid = host_syscall(__NR_getgid);
    boot.egid = host_syscall(__NR_getegid);
    struct rlimit64 stack = {};
    host_syscall(__NR_getrlimit, RLIMIT_STACK, &stack);
    boot.stack_limit = stack.rlim_cur;
    if (boot.cpuid_count == 0) {
        answer_common_leaves();
    }
    sample_clock(&boot.clock);
    return &boot;
}

/* Returns how many there are. With no `destination` it only adds up their size. */
static uint64_t append_strings(char **strings, char *destination, uint64_t *size) {
    uint64_t count = 0;
    for (; strings[count]; count++) {
        size_t string_size = strlen(strings[count]) + 1;
        if (destination) {
            memcpy(destination + *size, strings[count], string_size);
        }
        *size += string_size;
    }
    return count;
}

const struct untrusted_boot *boot_for_program(char **arguments, char **environment) {
    uint64_t size = 0;
    append_strings(arguments, NULL, &size);
    append_strings(environment, NULL, &size);
    uint64_t directory_offset = round_up(size, sizeof(uint64_t));
    char *strings = allocate_pages(directory_offset + PATH_MAX);
    if (!strings) {
        fail("%s: out of memory; free some, or raise `ulimit -v`", image.name);
    }
    boot.strings = (uint64_t)strings;
    boot.argument_count = append_strings(arguments, strings, &boot.strings_size);
    boot.environment_count = append_strings(environment, strings, &boot.strings_size);

    char *directory = strings + directory_offset;
    bool reachable = host_syscall(__NR_getcwd, directory, PATH_MAX) > 0 && directory[0] == '/';
    boot.working_directory = (uint64_t)directory;
    boot.working_directory_size = reachable ? strlen(directory) : 0;
    for (int fd = 0; fd < STANDARD_STREAM_COUNT; fd++) {
        boot.open_streams |= (uint64_t)(host_syscall(__NR_fcntl, fd, F_GETFD) >= 0) << fd;
    }
    return boot_for_child(BOOT_PROGRAM);
}
