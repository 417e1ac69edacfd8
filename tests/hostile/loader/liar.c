#include "liar.h"

#include "../meeting.h"

static const struct behaviour *chosen_behaviour(void) {
    static const struct behaviour *chosen;
    const struct behaviour *lists[] = {
        lying_behaviours,         forging_behaviours, spying_behaviours,   false_result_behaviours,
        eavesdropping_behaviours, family_behaviours,  scheming_behaviours, stale_event_behaviours,
        position_behaviours,      pipe_behaviours};
    for (size_t i = 0; !chosen && i < COUNT_OF(lists); i++)
        for (const struct behaviour *each = lists[i]; each->name; each++)
            if (!strcmp(each->name, environment_value("LIAR") ?: ""))
                chosen = each;
    if (!chosen)
        liar_won("LIAR names no behaviour");
    return chosen;
}

void __wrap_serve_ocall(struct host_thread *thread) {
    (chosen_behaviour()->serve ?: __real_serve_ocall)(thread);
}

long __wrap_platform_enter(uint64_t rdi, uint64_t rsi, uint64_t rdx, unsigned leaf,
                           struct sgx_enclave_run *run) {
    return (chosen_behaviour()->enter ?: enter_honestly)((struct entry){rdi, rsi, rdx, leaf, run});
}

long enter_honestly(struct entry entry) {
    return __real_platform_enter(entry.code, entry.untrusted_thread, entry.argument, entry.leaf,
                                 entry.run);
}

bool is_meeting(const struct host_thread *thread) {
    return thread->shared->code == OCALL_SYSCALL && thread->shared->number == __NR_lseek &&
           thread->shared->arguments[0] == MEETING_DESCRIPTOR;
}

uint64_t number_from_environment(const char *name) {
    uint64_t value;
    if (!parse_number(environment_value(name) ?: "", &value))
        liar_won("a variable that the test must set is no number");
    return value;
}

static uint64_t read_hexadecimal(const char **text) {
    uint64_t value = 0;
    for (; **text != '-' && **text != ' '; ++*text)
        value = value * 16 + (**text <= '9' ? **text - '0' : **text - 'a' + 10);
    ++*text;
    return value;
}

void for_each_mapping(void (*visit)(uint64_t start, uint64_t size, const char *rights)) {
    static char maps[0x40000];
    long fd = host_syscall(__NR_open, "/proc/self/maps", 0);
    size_t size = 0;
    for (long count; (count = host_syscall(__NR_read, fd, maps + size, sizeof maps - size)) > 0;)
        size += count;
    host_syscall(__NR_close, fd);
    for (const char *line = maps; line < maps + size; line++) {
        uint64_t start = read_hexadecimal(&line);
        uint64_t end = read_hexadecimal(&line);
        visit(start, end - start, line);
        while (*line != '\n')
            line++;
    }
}

void liar_won(const char *how) {
    message("the liar won: %s", how);
    for (;;)
        host_syscall(__NR_exit_group, LIAR_WON_STATUS);
}
