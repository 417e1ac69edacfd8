/* exec_chain LENGTH [FILE]: executes itself LENGTH times. Each time it writes a line and waits for
 * one. With FILE it leaves more for each exec to clear up, and a thread other than the first makes
 * the call. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void *execute(void *arguments) {
    execv("/proc/self/exe", arguments);
    abort();
}

static void leave_things_behind(const char *path) {
    int ends[2], fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    timer_t timer;
    if (pipe2(ends, O_CLOEXEC) || write(ends[1], "x", 1) != 1 || write(fd, "x", 1) != 1 ||
        timer_create(CLOCK_MONOTONIC, NULL, &timer))
        abort();
    ++*(char *)mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    ++*(char *)mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

int main(int count, char **arguments) {
    int left = atoi(arguments[1]);
    char text[16];
    if (write(1, "\n", 1) != 1 || read(0, text, 1) != 1)
        abort();
    if (left == 0)
        return 0;
    sprintf(arguments[1] = text, "%d", left - 1);
    if (count < 3)
        execute(arguments);
    leave_things_behind(arguments[2]);
    pthread_t thread;
    pthread_create(&thread, NULL, execute, arguments);
    pause();
}
