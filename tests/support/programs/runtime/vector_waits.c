/* futex_waitv, on private words, shared ones, and both at once. */
#include "cases.h"

#include <linux/futex.h>

static uint32_t private_words[FUTEX_WAITV_MAX];
static struct futex_waitv list[FUTEX_WAITV_MAX];
static volatile int handled;

/* Every `stride`th word is shared, or none if that is 0. */
static void fill_list(int stride) {
    uint32_t *shared = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < FUTEX_WAITV_MAX; i++) {
        bool is_shared = stride && i % stride == 0;
        list[i] = (struct futex_waitv){0, (uint64_t)(is_shared ? &shared[i] : &private_words[i]),
                                       FUTEX_32 | (is_shared ? 0 : FUTEX_PRIVATE_FLAG)};
    }
}

static long wait_for(int count, const struct timespec *deadline, clockid_t clock) {
    return syscall(SYS_futex_waitv, list, count, 0, deadline, clock);
}

static long wake(long index) {
    int flag = list[index].flags & FUTEX_PRIVATE_FLAG;
    return syscall(SYS_futex, list[index].uaddr, FUTEX_WAKE | flag, 1);
}

static void *wake_once(void *index) {
    while (!wake((long)index))
        usleep(200);
    return NULL;
}

static void check_each_wakes(int stride) {
    fill_list(stride);
    for (long index = 0; index < FUTEX_WAITV_MAX; index += index < 4 ? 1 : 41) {
        pthread_t waker = start_thread(wake_once, (void *)index);
        CHECK_EQUAL(wait_for(FUTEX_WAITV_MAX, NULL, 0), index);
        join_thread(waker);
        for (int other = 0; other < FUTEX_WAITV_MAX; other++)
            CHECK_EQUAL(wake(other), 0);
    }
}

CASE(a_wake_names_its_word) {
    for (int stride = 0; stride < 3; stride++)
        check_each_wakes(stride);
}

CASE(another_process_wakes_a_shared_word_among_private_ones) {
    fill_list(2);
    pid_t child = fork();
    if (child == 0)
        _exit(wake_once((void *)2) != NULL);
    CHECK_EQUAL(wait_for(5, NULL, 0), 2);
    CHECK_EQUAL(wait_status(child, 0), 0);
}

static void *requeue_and_wake(void *) {
    while (!syscall(SYS_futex, &private_words[1], FUTEX_CMP_REQUEUE_PRIVATE, 0, 1,
                    &private_words[9], 0))
        usleep(200);
    return wake_once((void *)9);
}

CASE(a_requeued_word_keeps_its_index) {
    fill_list(0);
    start_thread(requeue_and_wake, NULL);
    CHECK_EQUAL(wait_for(3, NULL, 0), 1);
}

#define ROUNDS 2000

static void *take_turns(void *side) {
    uint32_t *turn = &private_words[0];
    for (uint32_t mine = (long)side, seen; mine < ROUNDS; mine += 2) {
        while ((seen = __atomic_load_n(turn, __ATOMIC_SEQ_CST)) != mine) {
            struct futex_waitv pair[] = {list[1], {seen, (uint64_t)turn, list[0].flags}};
            long result = syscall(SYS_futex_waitv, pair, 2, 0, NULL, 0);
            CHECK(result == 1 || (result == -1 && errno == EAGAIN));
        }
        __atomic_store_n(turn, mine + 1, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, turn, FUTEX_WAKE_PRIVATE, 2);
    }
    return NULL;
}

CASE(no_wake_is_lost) {
    fill_list(0);
    pthread_t other = start_thread(take_turns, (void *)1);
    take_turns(0);
    join_thread(other);
}

CASE(it_times_out_on_either_clock) {
    fill_list(2);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        struct timespec deadline = milliseconds_from_now(clock, 10);
        CHECK_FAILS(wait_for(4, &deadline, clock), ETIMEDOUT);
    }
    CHECK_EQUAL(wake(1), 0);
}

static void count_signal(int, siginfo_t *, void *) {
    private_words[1] = ++handled >= 3;
}

CASE(a_signal_ends_or_restarts_it) {
    fill_list(0);
    handle(SIGALRM, count_signal, SA_RESTART);
    alarm_every(5000);
    CHECK_FAILS(wait_for(2, NULL, 0), EAGAIN);
    CHECK(handled >= 3);
    handle(SIGALRM, count_signal, 0);
    CHECK_FAILS(wait_for(1, NULL, 0), EINTR);
}

CASE(bad_lists_leave_no_waiter) {
    fill_list(0);
    CHECK_FAILS(wait_for(0, NULL, 0), EINVAL);
    CHECK_FAILS(wait_for(FUTEX_WAITV_MAX + 1, NULL, 0), EINVAL);
    CHECK_FAILS(wait_for(2, &(struct timespec){}, CLOCK_BOOTTIME), EINVAL);
    CHECK_FAILS(syscall(SYS_futex_waitv, 8, 1, 0, NULL, 0), EFAULT);
    list[2].val = 1;
    CHECK_FAILS(wait_for(3, NULL, 0), EAGAIN);
    list[2].uaddr++;
    CHECK_FAILS(wait_for(3, NULL, 0), EINVAL);
    list[2].uaddr = (uint64_t)map_anonymous(PAGE, PROT_NONE);
    CHECK_FAILS(wait_for(3, NULL, 0), EFAULT);
    CHECK_EQUAL(wake(0) + wake(1), 0);
}
