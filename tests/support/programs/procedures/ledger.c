/* A library with every kind of state: handles, a global, and something for each thread. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct account {
    long balance;
};

static atomic_long total, threads;
static pthread_key_t key;
static pthread_barrier_t pair;

static void leave(void *unused) {
    usleep(50000);
    threads--;
}

__attribute__((constructor)) static void start(void) {
    pthread_key_create(&key, leave);
    pthread_barrier_init(&pair, NULL, 2);
}

struct account *account_open(void) {
    return calloc(1, sizeof(struct account));
}

long account_add(struct account *account, long amount) {
    return account->balance += amount;
}

void account_close(struct account *account) {
    free(account);
}

long ledger_add(long amount) {
    return total += amount;
}

/* How many live threads have asked. */
long ledger_threads(void) {
    if (pthread_getspecific(key))
        return threads;
    pthread_setspecific(key, &key);
    return ++threads;
}

/* Returns only if another call runs at the same time. */
long ledger_meet(void) {
    return pthread_barrier_wait(&pair) == PTHREAD_BARRIER_SERIAL_THREAD;
}

/* A variable, the start of a file, or what a descriptor gives. */
const char *ledger_look(const char *name) {
    static __thread char text[64];
    if (*name >= 'A')
        return getenv(name) ?: "unset";
    int file = *name == '/' ? open(name, O_RDONLY) : dup(atoi(name));
    if (file < 0)
        return "closed";
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size > 0 ? size : 0] = 0;
    return size > 0 ? text : "empty";
}

/* Why it gets no socket, or 0. */
long ledger_dial(void) {
    return socket(AF_UNIX, SOCK_STREAM, 0) < 0 ? errno : 0;
}

void ledger_crash(void) {
    *(volatile int *)8 = 0;
}
