/* execve and execveat. A program of the image replaces the caller within its enclave; only a vfork
 * child, which has none of its own, needs a new one. */
#include "process/exec.h"

#include <linux/fcntl.h>

#include "boundary/arena.h"
#include "boundary/ocall.h"
#include "files/files.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "memory/memory.h"
#include "process/spawn.h"
#include "signals/signals.h"

/* Linux's limits: on one string, and on all with their pointers, a quarter of the stack limit. */
#define STRING_LIMIT 0x20000
#define SMALLEST_TOTAL_LIMIT 0x20000
#define LARGEST_TOTAL_LIMIT 0x600000
#define USUAL_STACK_LIMIT 0x800000
#define FIRST_CAPACITY 0x1000

/* `room` is what is left under the total limit. */
static long collect_string(struct start_strings *strings, uint64_t address, size_t *room) {
    long length = -ENAMETOOLONG;
    for (size_t capacity = FIRST_CAPACITY; length == -ENAMETOOLONG && capacity <= STRING_LIMIT;
         capacity *= 2) {
        char *bytes = arena_grow(strings->bytes, strings->size + capacity);
        strings->bytes = bytes ?: strings->bytes;
        length =
            bytes ? copy_string_from_program(bytes + strings->size, address, capacity) : -ENOMEM;
    }
    if (length < 0)
        return length == -ENAMETOOLONG ? -E2BIG : length;
    strings->size += length + 1;
    return __builtin_sub_overflow(*room, length + 1 + sizeof address, room) ? -E2BIG : 0;
}

static long collect_list(struct start_strings *strings, uint64_t list, size_t *count,
                         size_t *room) {
    for (*count = 0; list != 0; ++*count) {
        uint64_t address;
        long result = copy_from_program(&address, list + *count * sizeof address, sizeof address);
        if (result == 0 && address != 0)
            result = collect_string(strings, address, room);
        if (result < 0 || address == 0)
            return result;
    }
    return 0;
}

static long collect_strings(struct start_strings *strings, uint64_t arguments,
                            uint64_t environment) {
    uint64_t quarter = soft_limit(RLIMIT_STACK, USUAL_STACK_LIMIT) / 4;
    size_t room = larger(smaller(quarter, LARGEST_TOTAL_LIMIT), SMALLEST_TOTAL_LIMIT);
    strings->bytes = arena_allocate(FIRST_CAPACITY);
    long result = strings->bytes ? collect_list(strings, arguments, &strings->argument_count, &room)
                                 : -ENOMEM;
    if (result < 0)
        return result;
    /* As Linux does, give a program with no arguments an empty name. */
    if (strings->argument_count == 0)
        strings->argument_count = strings->size = 1;
    return collect_list(strings, environment, &strings->environment_count, &room);
}

static long exec_outside(int directory, const char *path, int flags,
                         const struct start_strings *strings) {
    files_sync(SYNC_LEAVING);
    SCOPED_STAGING();
    const uint64_t counts[] = {strings->argument_count, strings->environment_count};
    uint64_t untrusted_request = staging_push(counts, sizeof counts);
    staging_push(path, strlen(path) + 1);
    staging_push(strings->bytes, strings->size);
    return ocall(OCALL_EXEC_HOST, directory, flags, untrusted_request);
}

/* The parent, which wakes when the host process has left this enclave, sends the plan on. */
static long exec_in_new_enclave(struct exec_plan *plan) {
    struct vfork_child *child = (struct vfork_child *)current_process();
    plan->signal_mask = current_thread()->signals.mask;
    child->exec_plan = plan;
    long result = ocall(OCALL_EXEC_ENCLAVE, 0, 0, 0);
    child->exec_plan = NULL;
    return result;
}

static _Noreturn void exec_in_place(struct exec_plan *plan) {
    threads_end_others(true);
    current_thread()->tid = current_process()->pid;
    thread_release_futexes(current_thread());
    address_space_reset();
    files_sync(SYNC_LEAVING);
    files_drop_close_on_exec();
    ocall(OCALL_EXEC_IN_PLACE, 0, 0, 0);
    exec_plan_run(plan);
}

void exec_plan_run(struct exec_plan *plan) {
    current_process()->runs_starter = false;
    arena_free(current_process()->copy_path);
    current_process()->copy_path = plan->copy_path[0] ? arena_copy_string(plan->copy_path) : NULL;
    signals_reset_for_exec();
    program_start(&plan->program, plan->name, &plan->strings);
    arena_free(plan);
    return_to_program();
}

void exec_plan_free(struct exec_plan *plan) {
    if (plan)
        arena_free(plan->strings.bytes);
    arena_free(plan);
}

/* The name under which a script's interpreter, and AT_EXECFN, find the file. */
static void name_program(char name[EXEC_NAME_CAPACITY], int directory, const char *path) {
    if (directory == AT_FDCWD || path[0] == '/')
        format(name, EXEC_NAME_CAPACITY, "%s", path);
    else
        format(name, EXEC_NAME_CAPACITY, "/dev/fd/%d%s%s", directory, path[0] ? "/" : "", path);
}

static long try_exec(struct exec_plan *plan, int directory, const char *path, int flags,
                     const uint64_t lists[2]) {
    const struct catalog_entry *entry;
    long result =
        files_find_code(directory, path, !(flags & AT_SYMLINK_NOFOLLOW), &entry, plan->copy_path);
    if (result == 0)
        result = collect_strings(&plan->strings, lists[0], lists[1]);
    if (result < 0)
        return result;
    if (!entry)
        return exec_outside(directory, path, flags, &plan->strings);
    name_program(plan->name, directory, path);
    result = program_prepare(&plan->program, entry, plan->name, &plan->strings);
    if (result < 0)
        return result;
    if (current_process()->borrows_enclave)
        return process_prepare_copy(true) ? exec_in_new_enclave(plan) : -ENOMEM;
    exec_in_place(plan);
}

static long execute(int directory, uint64_t path_address, const uint64_t lists[2], int flags) {
    if (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
        return -EINVAL;
    char path[PATH_MAX];
    long length = copy_string_from_program(path, path_address, sizeof path);
    if (length < 0)
        return length;
    if (length == 0 && !(flags & AT_EMPTY_PATH))
        return -ENOENT;
    struct exec_plan *plan = arena_allocate(sizeof *plan);
    long error = plan ? try_exec(plan, directory, path, flags, lists) : -ENOMEM;
    exec_plan_free(plan);
    return error;
}

SYSCALL_HANDLER(execve) {
    return execute(AT_FDCWD, arguments[0], &arguments[1], 0);
}

SYSCALL_HANDLER(execveat) {
    return execute((int)arguments[0], arguments[1], &arguments[2], (int)arguments[4]);
}
