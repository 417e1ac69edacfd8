/* Changes its ids beside a second thread, and prints them, also after fork and exec. Without root's
 * rights most changes fail. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void show(int result) {
    uid_t users[3];
    gid_t groups[3];
    getresuid(&users[0], &users[1], &users[2]);
    getresgid(&groups[0], &groups[1], &groups[2]);
    printf("%d: %d %d, %d %d %d; %d %d, %d %d %d\n", result ? errno : 0, getuid(), geteuid(),
           users[0], users[1], users[2], getgid(), getegid(), groups[0], groups[1], groups[2]);
    fflush(stdout);
}

static void *sleep_on(void *unused) {
    for (;;)
        pause();
}

int main(int count, char **words) {
    show(getresuid(NULL, NULL, NULL));
    if (count > 1)
        return 0;
    pthread_create(&(pthread_t){0}, NULL, sleep_on, NULL);
    show(setregid(60001, 60002));
    show(setresgid(-1, -1, 60003));
    show(setresuid(60001, 60002, 0));
    show(setuid(60003));
    show(setreuid(-1, 60001));
    show(setuid(0));
    show(setresuid(0, -1, 60002));
    if (fork() == 0) {
        show(setuid(60002));
        show(setuid(0));
        return 0;
    }
    wait(NULL);
    return execl("/proc/self/exe", "again", "after-exec", NULL);
}
