/* This process's tie to its helper: lanes for its threads, its forks, and its end. */
#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "library_proxy/proxy.h"

#define CHECK_INTERVAL_NS 100000000
#define EXIT_PATIENCE_SECONDS 10

/* The kernel wipes it in a child, as it leaves the queue out. */
static struct connection {
    struct helper helper;
    bool has_stderr;
    bool is_taken[LANE_COUNT];
} *connection;

/* Guards the connection, the control lane and the mailbox. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct caller control = {.lane = CONTROL_LANE};
static struct helper childs_helper;
static pthread_key_t caller_key;
static bool was_started, has_answered, is_ending;
static pthread_t ending_thread;
static int cancel_state;
static enum fork_stage { NOT_FORKING, COPYING_ENCLAVE, COPYING_PROGRAM } fork_stage; /* a futex */
static pthread_t forking_thread;
static bool is_copy_stale; /* a call has returned that the child's enclave may know nothing of */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER; /* one fork at a time */

/* As pthread_atfork, but with an owner, so that the handlers can go when the proxy is unloaded. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *library);
void __cxa_finalize(void *library);

static void take_lock(void) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&lock);
    cancel_state = state;
}

static void drop_lock(void) {
    int state = cancel_state;
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(state, NULL);
}

/* The process is on its way out, and another thread's call must not change its status. */
[[noreturn]] static void fail_after_end(void) {
    for (int second = 0; second < EXIT_PATIENCE_SECONDS; second++)
        if (!pthread_equal(ending_thread, pthread_self()))
            sleep(1);
    fail("the library was called after its destructors ran; end its use before the program exits");
}

static void sleep_on(uint64_t *word, uint32_t value) {
    static const struct timespec interval = {0, CHECK_INTERVAL_NS};
    if (!syscall(SYS_futex, word, FUTEX_WAIT, value, &interval, 0, 0) || errno == EAGAIN)
        return;
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    if (!helper_is_alive(&connection->helper) && __atomic_load_n(word, __ATOMIC_ACQUIRE) == value) {
        if (is_ending)
            fail_after_end();
        fail(has_answered ? "the library's enclave has ended; see any message above, and start the "
                            "program again"
                          : "the library's enclave did not start; see the message above");
    }
    pthread_setcancelstate(state, NULL);
}

static struct lane_end end_of(struct caller *caller) {
    struct queue *queue = connection->helper.queue;
    return (struct lane_end){&queue->lanes[caller->lane], PROXY, queue->spins, sleep_on,
                             &caller->misses};
}

static void set_fork_stage(enum fork_stage stage) {
    __atomic_store_n(&fork_stage, stage, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &fork_stage, FUTEX_WAKE_PRIVATE, INT32_MAX, 0, 0, 0);
}

static bool is_forking_thread(void) {
    return __atomic_load_n(&fork_stage, __ATOMIC_SEQ_CST) &&
           pthread_equal(forking_thread, pthread_self());
}

/* The enclave is copied before the program. A call that returned in between would leave the child
 * with results, such as handles, that its enclave knows nothing of. The wait is limited, since a
 * handler of fork may need a lock that this thread holds. */
static bool wait_for_fork(void) {
    for (enum fork_stage stage = COPYING_ENCLAVE; stage <= COPYING_PROGRAM; stage++) {
        if (__atomic_load_n(&fork_stage, __ATOMIC_SEQ_CST) != stage)
            continue;
        if (is_forking_thread() || __atomic_load_n(&is_copy_stale, __ATOMIC_SEQ_CST))
            return false;
        struct timespec limit;
        clock_gettime(CLOCK_MONOTONIC, &limit);
        limit.tv_sec += stage == COPYING_ENCLAVE ? 10 : 1;
        while (syscall(SYS_futex, &fork_stage, FUTEX_WAIT_BITSET_PRIVATE, stage, &limit, 0,
                       FUTEX_BITSET_MATCH_ANY) &&
               errno != EAGAIN)
            if (errno != EINTR)
                return false;
    }
    return true;
}

static void exchange_in_lane(struct caller *caller) {
    struct lane_end end = end_of(caller);
    lane_send(&end, &caller->request);
    lane_receive(&end, &caller->answer);
    if (caller->is_busy && !wait_for_fork())
        __atomic_store_n(&is_copy_stale, true, __ATOMIC_SEQ_CST);
}

enum verdict caller_exchange(struct caller *caller) {
    (is_audited ? audited_exchange : exchange_in_lane)(caller);
    enum verdict verdict = message_take_number(&caller->answer);
    return caller->answer.failure ?: verdict;
}

static void write_command(struct caller *caller, enum command command, uint32_t argument) {
    message_clear(&caller->request);
    message_put_number(&caller->request, command);
    message_put_number(&caller->request, argument);
}

static enum verdict ask(struct caller *caller, enum command command, uint32_t argument) {
    write_command(caller, command, argument);
    return caller_exchange(caller);
}

static void keep_queue_from_children(void) {
    madvise(connection->helper.queue, sizeof(struct queue), MADV_DONTFORK);
}

static void start(void) {
    was_started = connection->has_stderr = true;
    helper_start(&connection->helper);
    keep_queue_from_children();
    const uint8_t *id = ask(&control, COMMAND_IDENTIFY, 0)
                            ? NULL
                            : message_next(&control.answer, sizeof interface->id);
    if (!id || memcmp(id, interface->id, sizeof interface->id) != 0)
        fail("it has another interface than the proxy; keep the two files of one split together");
    has_answered = true;
}

static enum verdict open_lane(struct caller *caller) {
    uint32_t lane = CONTROL_LANE + 1;
    while (lane < LANE_COUNT && connection->is_taken[lane])
        lane++;
    if (lane == LANE_COUNT)
        fail("more than %d threads have called the library and still run; use fewer", lane - 1);
    enum verdict verdict = ask(&control, COMMAND_OPEN_LANE, lane);
    if (!verdict)
        connection->is_taken[caller->lane = lane] = true;
    return verdict;
}

static struct caller *own_caller(void) {
    struct caller *caller = pthread_getspecific(caller_key);
    if (!caller &&
        (!(caller = calloc(1, sizeof *caller)) || pthread_setspecific(caller_key, caller)))
        fail("no memory for another thread's calls");
    return caller;
}

static void free_caller(struct caller *caller) {
    message_free(&caller->request);
    message_free(&caller->answer);
    free(caller->buffers.list);
    free(caller);
}

static void connect_caller(struct caller *caller, const char *action) {
    if (is_forking_thread())
        fail("%s: the fork is not complete; register the handler that makes this call after the "
             "library is loaded",
             action);
    take_lock();
    if (__atomic_load_n(&fork_stage, __ATOMIC_SEQ_CST)) {
        drop_lock();
        wait_for_fork();
        take_lock();
    }
    if (!was_started)
        start();
    if (!connection->helper.queue)
        fail("%s: this process has no copy of the enclave, since that could not be forked, or a "
             "call ran on during the fork, or the process was made without the C library's fork",
             action);
    if (!connection->has_stderr && helper_send_descriptor(&connection->helper, STDERR_FILENO))
        ask(&control, COMMAND_TAKE_STDERR, 0);
    connection->has_stderr = true;
    enum verdict verdict = caller->lane ? ACCEPTED : open_lane(caller);
    if (verdict)
        fail_for(verdict, action, 0);
    drop_lock();
}

struct caller *caller_begin(const char *action) {
    if (is_ending)
        fail_after_end();
    struct caller *caller = own_caller();
    if (caller->is_busy)
        fail("%s: this thread is in another call of the library; call it from no signal handler",
             action);
    caller->is_busy = true;
    if (is_audited && !caller->has_stream)
        audited_connect(caller, action);
    if (!is_audited && (!caller->lane || !connection->has_stderr))
        connect_caller(caller, action);
    return caller;
}

static bool is_connected(void) {
    return connection->helper.queue && !is_ending && helper_is_alive(&connection->helper);
}

static void end_thread(void *own) {
    struct caller *caller = own;
    if (caller->has_stream && !caller->is_busy) {
        ask(caller, COMMAND_CLOSE_LANE, 0);
        syscall(SYS_close, caller->stream);
    }
    take_lock();
    if (caller->lane && !caller->is_busy && is_connected() && !ask(caller, COMMAND_CLOSE_LANE, 0))
        connection->is_taken[caller->lane] = false;
    drop_lock();
    free_caller(caller);
}

/* A failure here is reported only if the child calls the library. Most children never do. */
static void fork_helper(struct caller *caller) {
    struct helper child;
    struct helper_ends ends;
    if ((!caller->lane && open_lane(caller)) || !helper_prepare(&child, &ends))
        return;
    bool is_sent = helper_send_descriptor(&connection->helper, ends.queue);
    if (is_sent)
        helper_send_descriptor(&connection->helper, ends.mailbox);
    close(ends.queue);
    close(ends.mailbox);
    if (is_sent && !ask(caller, COMMAND_FORK, 0)) {
        helper_set_pid(&child, (int)message_take_number(&caller->answer));
        childs_helper = child;
    } else {
        munmap(child.queue, sizeof(struct queue));
    }
}

/* Then a signal handler runs, and its thread may hold the lock. */
static bool is_in_call(void) {
    const struct caller *caller = pthread_getspecific(caller_key);
    return caller && caller->is_busy;
}

static void before_fork(void) {
    if (is_in_call())
        return;
    int error_number = errno;
    pthread_mutex_lock(&fork_lock);
    take_lock();
    childs_helper.queue = NULL;
    forking_thread = pthread_self();
    __atomic_store_n(&is_copy_stale, false, __ATOMIC_SEQ_CST);
    set_fork_stage(COPYING_ENCLAVE);
    if (is_connected())
        fork_helper(own_caller());
    set_fork_stage(COPYING_PROGRAM);
    drop_lock(); /* a later handler may wait for a thread that needs it */
    errno = error_number;
}

static void after_fork_in_parent(void) {
    if (is_in_call())
        return;
    if (childs_helper.queue)
        munmap(childs_helper.queue, sizeof(struct queue));
    set_fork_stage(NOT_FORKING);
    pthread_mutex_unlock(&fork_lock);
}

static void after_fork_in_child(void) {
    fork_stage = NOT_FORKING;
    pthread_mutex_init(&fork_lock, NULL);
    if (pthread_mutex_trylock(&lock))
        control = (struct caller){.lane = CONTROL_LANE}; /* it may be half changed */
    pthread_mutex_init(&lock, NULL);
    texts_after_fork();
    if (is_in_call())
        return;
    if (is_copy_stale && childs_helper.queue) {
        munmap(childs_helper.queue, sizeof(struct queue));
        childs_helper.queue = NULL;
    }
    *connection = (struct connection){.helper = childs_helper};
    if (childs_helper.queue) {
        keep_queue_from_children();
        connection->is_taken[own_caller()->lane = FORKING_LANE] = true;
    }
}

static void set_up(void) {
    identity_find();
    if (!is_audited)
        helper_note_environment();
    connection =
        mmap(NULL, sizeof *connection, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (connection == MAP_FAILED || pthread_key_create(&caller_key, end_thread) ||
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child,
                          (void *)&connection))
        fail("no memory for the proxy");
    madvise(connection, sizeof *connection, MADV_WIPEONFORK);
}

[[gnu::constructor]] void proxy_set_up(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
}

/* Whoever runs next must find the library's files as its destructors leave them. */
static void end_helper(void) {
    struct lane_end end = end_of(&control);
    write_command(&control, COMMAND_EXIT, 0);
    lane_send(&end, &control.request);
    while (helper_is_alive(&connection->helper))
        usleep(500);
}

/* At exit, and at dlclose. */
[[gnu::destructor]] static void end(void) {
    __cxa_finalize((void *)&connection); /* takes the handlers of fork away */
    struct caller *caller = pthread_getspecific(caller_key);
    /* A signal handler may call exit while this thread holds the lock. */
    bool is_interrupted = is_in_call();
    if (is_interrupted && pthread_mutex_trylock(&lock))
        return;
    if (is_interrupted)
        pthread_mutex_unlock(&lock);
    take_lock();
    bool was_connected = is_connected();
    ending_thread = pthread_self();
    is_ending = true;
    if (was_connected)
        end_helper();
    pthread_key_delete(caller_key);
    if (caller) {
        connection->is_taken[caller->lane] = false;
        free_caller(caller);
    }
    /* At exit, other threads may still be looking at their lanes. */
    if (connection->helper.queue && !memchr(connection->is_taken, true, LANE_COUNT))
        munmap(connection->helper.queue, sizeof(struct queue));
    message_free(&control.request);
    message_free(&control.answer);
    helper_forget_environment();
    drop_lock();
}
