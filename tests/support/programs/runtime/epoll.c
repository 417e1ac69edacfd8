/* How long a registration lasts. */
#include "cases.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

static void control(int epoll, int operation, int fd, uint32_t events, uint64_t cookie) {
    CHECK_EQUAL(epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.u64 = cookie}}), 0);
}

/* The sum of the cookies that are ready. */
static long ready(int epoll) {
    struct epoll_event events[8];
    long sum = 0;
    for (int i = epoll_wait(epoll, events, 8, 0); i > 0; i--)
        sum += events[i - 1].data.u64;
    return sum;
}

CASE(it_lasts_until_the_last_copy_is_closed) {
    int epoll = epoll_create1(0), fd = eventfd(1, 0);
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN, 1);
    int copy = dup(fd);
    CHECK(close(fd) == 0 && eventfd(1, 0) == fd);
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN, 10);
    CHECK_EQUAL(ready(epoll), 11);
    CHECK(close(copy) == 0 && ready(epoll) == 10);
    CHECK(dup2(STDIN_FILENO, fd) == fd && ready(epoll) == 0);
}

CASE(a_copy_of_the_epoll_is_the_same_one) {
    int epoll = epoll_create1(0), copy = dup(epoll), fd = eventfd(1, 0);
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN, 1);
    CHECK_EQUAL(close(epoll), 0);
    control(copy, EPOLL_CTL_MOD, fd, EPOLLIN, 2);
    CHECK(epoll_create1(0) == epoll && ready(epoll) == 0 && ready(copy) == 2);
}

CASE(a_refused_change_leaves_it) {
    int epoll = epoll_create1(0), fd = eventfd(1, 0);
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLET, 1);
    CHECK_FAILS(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLOUT}), EEXIST);
    CHECK_EQUAL(ready(epoll), 1);
}

static int shared_epoll, handled;

static void *rearm_in_turn(void *unused) {
    struct epoll_event event;
    while (epoll_wait(shared_epoll, &event, 1, -1) == 1 && event.data.fd) {
        bool is_last = ++handled == 2000;
        control(shared_epoll, EPOLL_CTL_MOD, event.data.fd, EPOLLIN | (is_last ? 0 : EPOLLONESHOT),
                is_last ? 0 : event.data.fd);
    }
    return NULL;
}

CASE(threads_lose_no_one_shot_event) {
    int fd = eventfd(1, 0);
    shared_epoll = epoll_create1(0);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        threads[i] = start_thread(rearm_in_turn, NULL);
    control(shared_epoll, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLONESHOT, fd);
    for (int i = 0; i < 3; i++)
        join_thread(threads[i]);
    CHECK_EQUAL(handled, 2000);
}

CASE(a_fork_child_gets_the_events_of_its_parents_registrations) {
    int epoll = epoll_create1(0);
    control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN, 1);
    pid_t child = fork();
    if (!child) {
        control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN, 10);
        _exit(ready(epoll));
    }
    CHECK_EQUAL(WEXITSTATUS(wait_status(child, 0)), 11);
    CHECK_EQUAL(ready(epoll), 1);
}

CASE(a_fork_child_changes_the_events_of_its_parents_registration) {
    int epoll = epoll_create1(0), fd = eventfd(0, 0);
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT, 1);
    pid_t child = fork();
    if (!child) {
        control(epoll, EPOLL_CTL_MOD, fd, EPOLLOUT, 1);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0 && ready(epoll) == 1);
}

/* Linux reports the closed file, and an image does not. Neither waits for ever. */
CASE(a_wait_ends_though_a_child_holds_a_closed_file) {
    int epoll = epoll_create1(0), fd = eventfd(1, 0), ends[2];
    control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN, 1);
    CHECK_EQUAL(pipe(ends), 0);
    pid_t child = fork();
    if (!child)
        _exit(read(ends[0], &fd, 1) != 1);
    CHECK(close(fd) == 0 && epoll_wait(epoll, &(struct epoll_event){}, 1, 20) >= 0);
    CHECK(write(ends[1], "", 1) == 1 && wait_status(child, 0) == 0);
}

CASE(one_wait_reports_thousands_of_events) {
    enum { COUNT = 3000 };
    static struct epoll_event events[2 * COUNT];
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4096, 4096}), 0);
    int epoll = epoll_create1(0);
    for (int i = 0; i < COUNT; i++)
        control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN, i);
    CHECK_EQUAL(epoll_wait(epoll, events, 2 * COUNT, 0), COUNT);
    for (int i = 0; i < COUNT; i++)
        CHECK_EQUAL(events[i].data.u64, i);
    CHECK_EQUAL(epoll_wait(epoll, events, COUNT - 1, 0), COUNT - 1);
}
