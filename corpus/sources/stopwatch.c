/* stopwatch COUNT PROGRAM ARGUMENT...: run it so many times, then print the nanoseconds taken,
 * the count, and the peak memory in KiB. Unlike a shell's, its own cost is negligible. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

extern char **environ;

int main(int argc, char **argv) {
    long count = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    struct timespec start, end;
    struct rusage usage = {0};
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < count; i++) {
        pid_t child;
        int status;
        if (posix_spawn(&child, argv[2], NULL, NULL, argv + 2, environ) != 0 ||
            wait4(child, &status, 0, &usage) < 0 || status != 0)
            return 1;
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    long elapsed = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
    printf("\n%ld %ld %ld\n", elapsed, count, usage.ru_maxrss);
    return 0;
}
