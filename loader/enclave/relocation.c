#include "enclave/relocation.h"

#include <asm/stat.h>
#include <linux/auxvec.h>
#include <linux/personality.h>
#include <linux/resource.h>

#include "abi/layout.h"

/* Large enough that the kernel takes as many arguments as it ever does. */
#define MODEST_STACK_LIMIT (1ULL << 30)
/* The loader's later mappings go below its first, so those need room too. */
#define LOWEST_GOOD_ADDRESS (SGX2_ENCLAVE_SIZE + SGX2_ENCLAVE_SIZE / 2)
#define QUERY_PERSONALITY 0xffffffff
#define OWN_FILE "/proc/self/exe"

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name */
[[gnu::visibility("hidden")]] extern const char __ehdr_start[];

static struct rlimit64 stack_limits(void) {
    struct rlimit64 limits = {};
    host_syscall(__NR_getrlimit, RLIMIT_STACK, &limits);
    return limits;
}

void layout_restore(const struct layout *layout) {
    struct rlimit64 limits = {layout->stack_limit, stack_limits().rlim_max};
    host_syscall(__NR_setrlimit, RLIMIT_STACK, &limits);
    if (layout->personality)
        host_syscall(__NR_personality, layout->personality);
}

void layout_suspend(struct layout *layout) {
    long personality = host_syscall(__NR_personality, QUERY_PERSONALITY);
    layout->stack_limit = stack_limits().rlim_cur;
    layout->personality = personality > 0 && personality & ADDR_COMPAT_LAYOUT ? personality : 0;
    format(layout->variable, sizeof layout->variable, SUSPENDED_LAYOUT_VARIABLE "=%lu,%lu",
           layout->stack_limit, layout->personality);
    struct rlimit64 limits = {MODEST_STACK_LIMIT, stack_limits().rlim_max};
    if (layout->stack_limit > MODEST_STACK_LIMIT)
        host_syscall(__NR_setrlimit, RLIMIT_STACK, &limits);
    if (layout->personality)
        host_syscall(__NR_personality, layout->personality & ~ADDR_COMPAT_LAYOUT);
}

static void resume_layout(const char *text, char **environment) {
    struct layout layout = {.stack_limit = take_listed_number(&text)};
    layout.personality = take_listed_number(&text);
    layout_restore(&layout);
    char **kept = environment;
    for (; *environment; environment++)
        if (!starts_with(*environment, SUSPENDED_LAYOUT_VARIABLE "="))
            *kept++ = *environment;
    *kept = NULL;
}

/* The name that was executed may be a script's, whose first line names the image. */
static bool is_another_file(uint64_t name) {
    struct stat named = {}, own = {};
    return !host_syscall(__NR_stat, name, &named) && !host_syscall(__NR_stat, OWN_FILE, &own) &&
           (named.st_dev != own.st_dev || named.st_ino != own.st_ino);
}

static void start_again(char **arguments, char **environment) {
    size_t count = 0;
    while (environment[count])
        count++;
    char **extended = allocate_pages((count + 2) * sizeof *extended);
    if (!extended)
        return;
    struct layout layout;
    layout_suspend(&layout);
    memcpy(extended, environment, count * sizeof *extended);
    extended[count] = layout.variable;
    /* By its own name if it has one, since messages and a thin image's store go by that. */
    if (!is_another_file(auxiliary_value(AT_EXECFN)))
        host_syscall(__NR_execve, auxiliary_value(AT_EXECFN), arguments, extended);
    host_syscall(__NR_execve, OWN_FILE, arguments, extended);
    layout_restore(&layout);
}

void loader_move_out_of_range(char **arguments, char **environment) {
    const char *suspended = environment_value(SUSPENDED_LAYOUT_VARIABLE);
    /* A dynamic linker, if there is one, is the first thing that the kernel places. */
    uint64_t address = auxiliary_value(AT_BASE) ?: (uint64_t)__ehdr_start;
    if (suspended)
        resume_layout(suspended, environment);
    else if (address < LOWEST_GOOD_ADDRESS)
        start_again(arguments, environment);
}
