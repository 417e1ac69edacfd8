/* A random tester of file systems. Each operation is done on two sides, a plain directory and the
 * tested one, and must give the same result. docs/internals/storage-tests.md has the method. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define MOST_BYTES (640L << 10) /* of one transfer or mapping */
#define MOST_THREADS 8
#define FILES 6
#define DIRECTORIES 4
#define MAPPINGS 4
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(...) ((long[]){__VA_ARGS__}[below(COUNT(((long[]){__VA_ARGS__})))])
#define EACH_SIDE for (int side = PLAIN; side <= TESTED; side++)

enum { PLAIN, TESTED };

struct operation {
    void (*run)(void);
    int weight;
};

/* Each list ends with an empty entry. */
extern const struct operation content_operations[], mapping_operations[], name_operations[],
    shared_operations[];

struct handle {
    int fd[2];
    bool is_open;
};

extern int thread_count;
extern __thread int thread_number;
extern __thread struct handle files[FILES], directories[DIRECTORIES];
extern __thread char *buffers[2]; /* of MOST_BYTES each */

long below(long limit);
bool one_in(long count);
void fill_randomly(char *data, long size);
long random_offset(int plain_fd);
long random_size(void);

/* The last notes are printed with a difference. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void differ(const char *format, ...);
long same_result(const char *call, long plain, long tested);
void same_bytes(const char *plain, const char *tested, long size);

static inline long or_error(long result) {
    return result < 0 ? -errno : result;
}

/* Evaluates `call` for each `side`. Gives the result, or a negative error number. */
#define BOTH(call)                                                                                 \
    ({                                                                                             \
        long results[2];                                                                           \
        EACH_SIDE results[side] = or_error(call);                                                  \
        same_result(#call, results[PLAIN], results[TESTED]);                                       \
    })
/* The same for a call that gives a descriptor, whose number may differ. */
#define OPEN_BOTH(handle, call)                                                                    \
    ((handle)->is_open = BOTH(((handle)->fd[side] = (call)) < 0 ? -1 : 0) == 0)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : differ("%s is false (errno %s)", #condition, strerrorname_np(errno)))

/* content.c */
struct handle *random_file(void);
void close_both(struct handle *handle);
struct stat plain_status(int fd);
void same_status(const struct stat status[2]);
void same_content(const struct handle *file);

/* mappings.c */
void unmap_all(void);

/* names.c */
void open_file(struct handle *file);
void open_directories(const int tops[2]);
void same_trees(bool then_remove);

/* shared.c */
void prepare_shared(int top);
void check_shared(void);
