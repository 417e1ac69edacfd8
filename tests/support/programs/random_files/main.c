/* `main SEED OPERATIONS THREADS PLAIN_DIRECTORY TESTED_DIRECTORY`. It stops at the first
 * difference. Otherwise it prints a digest of each thread's results, which depends on nothing but
 * the numbers. */
#include "tester.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>

#define NOTES 40
#define ROUND 1000

int thread_count;
__thread int thread_number;
__thread struct handle files[FILES], directories[DIRECTORIES];
__thread char *buffers[2];

static long seed, operations_per_thread;
static int tops[2];
static __thread uint64_t random_state, digest;
static __thread long operation_number, note_count, calls, failed_calls;
static __thread char notes[NOTES][200];

static uint64_t mix(uint64_t value) {
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

long below(long limit) {
    return mix(random_state += 0x9e3779b97f4a7c15) % limit;
}

bool one_in(long count) {
    return below(count) == 0;
}

void fill_randomly(char *data, long size) {
    uint64_t word = below(INT64_MAX);
    for (long at = 0; at < size; at += sizeof word, word += 0x9e3779b97f4a7c15)
        memcpy(data + at, &word, size - at < 8 ? size - at : 8);
}

/* Mostly within the file or at its end. An encrypted file's tree gains levels at the two sizes. */
long random_offset(int plain_fd) {
    long size = plain_status(plain_fd).st_size, near = below(16 * PAGE) - 8 * PAGE;
    long offset = one_in(100) ? 64 * MIB + near
                  : one_in(8) ? MIB / 2 + near
                  : one_in(4) ? size + near * below(2)
                  : one_in(2) ? below(size < MIB ? size + 1 : MIB)
                              : below(12 * PAGE);
    offset = labs(offset);
    return one_in(3) ? offset & -PAGE : offset;
}

long random_size(void) {
    return one_in(100) ? below(MOST_BYTES)
           : one_in(4) ? PAGE * below(6)
           : one_in(2) ? below(200)
                       : below(6 * PAGE);
}

void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *line = notes[note_count++ % NOTES];
    int used = sprintf(line, "%ld: ", operation_number);
    vsnprintf(line + used, sizeof *notes - used, format, values);
    va_end(values);
}

void differ(const char *format, ...) {
    flockfile(stderr);
    for (long index = note_count < NOTES ? 0 : note_count - NOTES; index < note_count; index++)
        fprintf(stderr, "%s\n", notes[index % NOTES]);
    fprintf(stderr, "seed %ld, thread %d of %d, operation %ld: ", seed, thread_number, thread_count,
            operation_number);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    _exit(1);
}

long same_result(const char *call, long plain, long tested) {
    if (plain != tested)
        differ("%s gave %ld, not %ld", call, tested, plain);
    if (plain < 0 && note_count) {
        char *line = notes[(note_count - 1) % NOTES];
        size_t used = strlen(line);
        snprintf(line + used, sizeof *notes - used, " (%s)", strerrorname_np(-plain));
    }
    calls++, failed_calls += plain < 0;
    digest = mix(digest + plain);
    return plain;
}

void same_bytes(const char *plain, const char *tested, long size) {
    if (size <= 0)
        return;
    if (memcmp(plain, tested, size)) {
        long first = 0, last = size - 1;
        while (plain[first] == tested[first] && first < last)
            first++;
        while (plain[last] == tested[last] && first < last)
            last--;
        differ("bytes %ld to %ld of %ld differ, the first being %#hhx and not %#hhx", first, last,
               size, tested[first], plain[first]);
    }
    for (long at = 0; at < size; at += 61)
        digest = digest * 31 + plain[at];
}

static void on_fault(int number, siginfo_t *details, void *) {
    differ("SIG%s at %p", sigabbrev_np(number), details->si_addr);
}

static void run_one_operation(void) {
    static const struct operation *const lists[] = {content_operations, mapping_operations,
                                                    name_operations, shared_operations};
    long total = 0;
    for (size_t list = 0; list < COUNT(lists); list++)
        for (const struct operation *each = lists[list]; each->run; each++)
            total += each->weight;
    long choice = below(total);
    for (size_t list = 0; list < COUNT(lists); list++)
        for (const struct operation *each = lists[list]; each->run; each++)
            if ((choice -= each->weight) < 0)
                return each->run();
}

static void *run_thread(void *number) {
    thread_number = (long)number;
    random_state = mix(seed * MOST_THREADS + thread_number + 1);
    EACH_SIDE buffers[side] = malloc(MOST_BYTES);
    open_directories(tops);
    while (operation_number++ < operations_per_thread) {
        run_one_operation();
        if (operation_number % ROUND == 0)
            same_trees(one_in(2));
    }
    unmap_all();
    for (int index = 0; index < FILES; index++)
        close_both(&files[index]);
    same_trees(false);
    char *summary;
    REQUIRE(asprintf(&summary, "%ld results, %ld errors, digest %016lx", calls, failed_calls,
                     digest) > 0);
    return summary;
}

int main(int count, char **words) {
    REQUIRE(count == 6);
    seed = atol(words[1]), thread_count = atoi(words[3]);
    REQUIRE(thread_count > 0 && thread_count <= MOST_THREADS);
    operations_per_thread = atol(words[2]) / thread_count;
    mallopt(M_ARENA_MAX, 1); /* SGX1 has no room for a heap for each thread */
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    REQUIRE(!sigaction(SIGBUS, &action, NULL) && !sigaction(SIGSEGV, &action, NULL));
    EACH_SIDE REQUIRE((tops[side] = open(words[4 + side], O_RDONLY | O_DIRECTORY)) >= 0);
    prepare_shared(tops[TESTED]);
    pthread_t threads[MOST_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    for (long index = 0; index < thread_count; index++)
        REQUIRE(!pthread_create(&threads[index], &attributes, run_thread, (void *)index));
    for (int index = 0; index < thread_count; index++) {
        void *summary;
        REQUIRE(!pthread_join(threads[index], &summary));
        printf("thread %d: %s\n", index, (char *)summary);
    }
    check_shared();
    return 0;
}
