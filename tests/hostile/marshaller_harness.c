/* The marshaller in an ordinary process, for the sanitizers and libFuzzer. The program's memory is
 * a trial, and the host lies and changes each word as soon as the marshaller has read it.
 *
 * With -DSEEDED, `harness COUNT` runs that many seeds and prints the outcomes. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "lies.h"
#include "marshal/call.h"
#include "marshal/hooks.h"
#include "syscall_names.h"
#include "trial.h"

#define STAGING_CAPACITY 0x10000
#define MOST_BLOCKS 16

static struct trial trial;
static struct dice dice;
static alignas(PAGE_SIZE) uint8_t staging[STAGING_CAPACITY];
static size_t staging_used;
static jmp_buf stopped;
static void *blocks[MOST_BLOCKS];
static bool changes_answers;
static unsigned ocall_count;

static void require(bool holds, const char *problem) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", syscall_names[trial.number], problem);
    abort();
}

void abort_enclave(const char *, ...) {
    longjmp(stopped, 1);
}

void *arena_allocate(size_t size) {
    size_t index = 0;
    while (blocks[index])
        index++;
    return blocks[index] = one_in(&dice, 30) ? NULL : calloc(1, size);
}

void arena_free(void *block) {
    for (size_t index = 0; index < MOST_BLOCKS; index++)
        if (blocks[index] == block)
            blocks[index] = NULL;
    free(block);
}

size_t staging_mark(void) {
    return staging_used;
}

void staging_release(size_t mark) {
    staging_used = mark;
}

uint64_t staging_allocate(size_t size) {
    require(size <= STAGING_CAPACITY - staging_used, "more was staged than the call has");
    staging_used += align_up(size, 8);
    return (uint64_t)staging + staging_used - align_up(size, 8);
}

static uint8_t *staged(uint64_t untrusted_address, size_t size) {
    uint64_t offset = untrusted_address - (uint64_t)staging;
    require(!size || (offset <= staging_used && size <= staging_used - offset),
            "a copy went outside what was staged");
    return (uint8_t *)untrusted_address;
}

void copy_to_untrusted(uint64_t untrusted_address, const void *source, size_t size) {
    require(untrusted_address % 8 == 0, "host memory was written unaligned");
    if (size)
        memcpy(memset(staged(untrusted_address, size), 0, align_up(size, 8)), source, size);
}

void copy_from_untrusted(void *destination, uint64_t untrusted_address, size_t size) {
    require(untrusted_address % 8 == 0, "host memory was read unaligned");
    memcpy(destination, staged(untrusted_address, size), size);
    if (changes_answers)
        memset(staged(untrusted_address, size), 0xff, size);
}

uint64_t staging_push(const void *source, size_t size) {
    uint64_t untrusted_address = staging_allocate(size);
    copy_to_untrusted(untrusted_address, source, size);
    return untrusted_address;
}

size_t program_accessible_size(uint64_t address, size_t size, int) {
    uint64_t offset = address - (uint64_t)trial.memory;
    return offset < TRIAL_MEMORY_SIZE ? smaller(size, TRIAL_MEMORY_SIZE - offset) : 0;
}

static long copy_checked(void *destination, const void *source, uint64_t address, size_t size) {
    if (program_accessible_size(address, size, 0) < size)
        return -EFAULT;
    if (size)
        memcpy(destination, source, size);
    return 0;
}

long copy_from_program(void *destination, uint64_t address, size_t size) {
    return copy_checked(destination, (const void *)address, address, size);
}

long copy_to_program(uint64_t address, const void *source, size_t size) {
    return copy_checked((void *)address, source, address, size);
}

long copy_program_to_untrusted(uint64_t untrusted_address, uint64_t address, size_t size) {
    return copy_from_program(staged(untrusted_address, size), address, size);
}

long copy_untrusted_to_program(uint64_t address, uint64_t untrusted_address, size_t size) {
    return copy_to_program(address, staged(untrusted_address, size), size);
}

long copy_string_from_program(char *destination, uint64_t address, size_t capacity) {
    for (size_t length = 0; length < capacity; length++) {
        if (copy_from_program(destination + length, address + length, 1))
            return -EFAULT;
        if (!destination[length])
            return (long)length;
    }
    return -ENAMETOOLONG;
}

bool files_intercept_descriptor(uint64_t, const uint64_t[6], int, enum descriptor_use, long *) {
    return false;
}

bool files_intercept_paths(uint64_t, const uint64_t[6], struct path_subject *, size_t, long *) {
    return false;
}

/* No descriptor here is a sealed pipe; test_false_pipes.py attacks those. */
struct pipe_end *files_hold_pipe(int) {
    return NULL;
}

uint64_t files_pass_pipe(int, bool) {
    return 0;
}

void file_release(struct file *) {
    require(false, "a pipe was released");
}

long transfer_through_pipe(struct call *) {
    require(false, "a call went through a pipe");
    return 0;
}

long refuse_syscall(uint64_t, int error) {
    return -error;
}

long policy_check_address(enum address_use, const void *, size_t) {
    return 0;
}

void files_note_new_descriptor(int fd, int lowest, bool may_close_on_exec) {
    if (fd <= 2)
        abort_enclave("open already");
}

uint64_t begin_temporary_mask(uint64_t mask) {
    return mask;
}

void require_untrusted_range(uint64_t untrusted_address, uint64_t size) {
    staged(untrusted_address, size);
}

long forward_syscall_with(uint64_t, const uint64_t[6], unsigned) {
    require(false, "a call made another");
    return 0;
}

long ocall(enum ocall_code, uint64_t, uint64_t, uint64_t) {
    require(false, "a call made an OCALL of another kind");
    return 0;
}

long ocall_syscall(uint64_t number, const uint64_t arguments[6], struct answer_rule rule) {
    struct request request = {number, arguments, staging, staging_used};
    const char *leak = find_leak(&request);
    require(!leak, leak);
    require(++ocall_count == 1, "one call took two OCALLs");
    return checked_result(tell_lie(&request, &dice), rule, "system call", number);
}

enum outcome { NO_TRIAL, SUCCEEDED, FAILED, STOPPED, OUTCOME_COUNT };

static enum outcome run_trial(void) {
    uint64_t number = roll(&dice, SYSCALL_COUNT);
    /* Whether a mapping lies outside is for their handlers to check. */
    if (number == __NR_mmap || number == __NR_shmat || !trial_prepare(&trial, number, &dice))
        return NO_TRIAL;
    changes_answers = one_in(&dice, 2);
    staging_used = ocall_count = 0;
    memset(staging, 0, sizeof staging);
    if (setjmp(stopped)) {
        require(!trial_damage(&trial), trial_damage(&trial));
        for (size_t index = 0; index < MOST_BLOCKS; index++)
            arena_free(blocks[index]);
        return STOPPED;
    }
    long result = marshal(number, trial.signature, trial.arguments, 0);
    if (result == OCALL_NOT_STARTED || result == OCALL_RESTARTABLE)
        result = -EINTR;
    const char *problem = trial_verdict(&trial, result);
    require(!problem, problem);
    require(staging_used == 0, "the staging area was not released");
    for (size_t index = 0; index < MOST_BLOCKS; index++)
        require(!blocks[index], "a block of the arena was not freed");
    return is_error(result) ? FAILED : SUCCEEDED;
}

#ifdef SEEDED
int main(int, char **arguments) {
    unsigned long outcomes[OUTCOME_COUNT] = {};
    for (uint64_t seed = strtoul(arguments[1], NULL, 10); seed; seed--) {
        dice = (struct dice){.state = seed << 32};
        outcomes[run_trial()]++;
    }
    printf("%lu %lu %lu\n", outcomes[SUCCEEDED], outcomes[FAILED], outcomes[STOPPED]);
}
#else
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    dice = (struct dice){size, bytes, size};
    run_trial();
    return 0;
}
#endif
