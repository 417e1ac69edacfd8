#include "enclave/boot.h"

#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/resource.h>

#include "base/signal_mask.h"
#include "enclave/clock.h"
#include "enclave/image_file.h"
#include "enclave/image_policy.h"
#include "enclave/settings.h"
#include "platform/platform.h"

#define STANDARD_STREAM_COUNT 3

struct untrusted_process untrusted_process;
static struct untrusted_boot boot;

/* The CPUID leaves that glibc, Go and OpenSSL ask for when they start. CPUID is illegal inside, so
 * answering these ahead saves an exit for each. */
static const struct {
    uint32_t leaf, subleaf_count;
} common_leaves[] = {
    {0x0, 1},        {0x1, 1},        {0x2, 1},        {0x4, 5},        {0x7, 3},
    {0xb, 3},        {0xd, 2},        {0x14, 1},       {0x15, 1},       {0x16, 1},
    {0x19, 1},       {0x24, 1},       {0x80000000, 1}, {0x80000001, 1}, {0x80000005, 1},
    {0x80000006, 1}, {0x80000007, 1}, {0x80000008, 1}, {0x8000001d, 5}, {0x80000021, 1},
};

/* The first leaf of each range, basic and extended, tells the highest leaf of that range. */
static void answer_common_leaves(void) {
    uint32_t highest = 0;
    for (size_t i = 0; i < COUNT_OF(common_leaves); i++) {
        uint32_t leaf = common_leaves[i].leaf;
        bool starts_range = leaf % CPUID_EXTENDED_LEAVES == 0;
        if (!starts_range && leaf > highest) {
            continue;
        }
        for (uint32_t subleaf = 0; subleaf < common_leaves[i].subleaf_count; subleaf++) {
            struct cpuid_answer *answer = &boot.cpuid[boot.cpuid_count++];
            *answer = (struct cpuid_answer){.leaf = leaf, .subleaf = subleaf};
            platform_cpuid(leaf, subleaf, answer->registers);
            highest = starts_range ? answer->registers[EAX] : highest;
        }
    }
}

/* The last number of a list such as 0-3,8-11. */
static uint64_t highest_processor(void) {
    char list[PATH_MAX] = {};
    long fd = host_syscall(__NR_open, "/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return 0;
    }
    long size = host_syscall(__NR_read, fd, list, sizeof list);
    host_syscall(__NR_close, fd);
    uint64_t number = 0;
    for (long i = 0; i < size && list[i] != '\n'; i++) {
        number = list[i] >= '0' && list[i] <= '9' ? number * 10 + (list[i] - '0') : 0;
    }
    return number;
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
        boot.highest_processor = highest_processor();
    }
    sample_clock(&boot.clock);
    start_clock_line(&boot.clock);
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

static bool has_variable_named_as(char **environment, const char *variable) {
    size_t length = 0;
    while (variable[length] != '=') {
        length++;
    }
    for (; *environment; environment++) {
        if (strlen(*environment) > length && memcmp(*environment, variable, length + 1) == 0) {
            return true;
        }
    }
    return false;
}

/* As append_strings, for the defaults that the environment does not override. */
static uint64_t append_defaults(char **environment, char *destination, uint64_t *size) {
    uint64_t count = 0;
    for (const char *each = default_variables(); *each; each += strlen(each) + 1) {
        if (!has_variable_named_as(environment, each)) {
            count += append_strings((char *[]){(char *)each, NULL}, destination, size);
        }
    }
    return count;
}

const struct untrusted_boot *boot_for_program(char **arguments, char **environment) {
    arguments = without_repeated_arguments(arguments);
    uint64_t size = 0;
    append_strings(arguments, NULL, &size);
    append_strings(environment, NULL, &size);
    append_defaults(environment, NULL, &size);
    uint64_t directory_offset = round_up(size, sizeof(uint64_t));
    char *strings = allocate_pages(directory_offset + PATH_MAX);
    if (!strings) {
        fail("%s: out of memory; free some, or raise `ulimit -v`", image.name);
    }
    boot.strings = (uint64_t)strings;
    boot.argument_count = append_strings(arguments, strings, &boot.strings_size);
    boot.environment_count = append_strings(environment, strings, &boot.strings_size);
    boot.environment_count += append_defaults(environment, strings, &boot.strings_size);

    char *directory = strings + directory_offset;
    bool reachable = host_syscall(__NR_getcwd, directory, PATH_MAX) > 0 && directory[0] == '/';
    boot.working_directory = (uint64_t)directory;
    boot.working_directory_size = reachable ? strlen(directory) : 0;
    for (int fd = 0; fd < STANDARD_STREAM_COUNT; fd++) {
        boot.open_streams |= (uint64_t)(host_syscall(__NR_fcntl, fd, F_GETFD) >= 0) << fd;
    }
    return boot_for_child(BOOT_PROGRAM);
}
