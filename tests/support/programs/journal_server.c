/* A server with a thread for each client, whose answers show all that could differ between runs.
 * It works in the directory that its argument names. A request is a line: a word, and an argument.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t alarmed;
static long total;
static int journal, listener;
static volatile int is_held;

static void add(int client, const char *amount) {
    pthread_mutex_lock(&lock);
    total += atol(amount);
    dprintf(journal, "%s\n", amount);
    long now = total;
    pthread_mutex_unlock(&lock);
    dprintf(client, "%ld\n", now);
}

static void facts(int client, const char *unused) {
    struct timespec now, used;
    struct rusage usage;
    struct utsname names;
    struct stat status;
    unsigned random;
    clock_gettime(CLOCK_REALTIME, &now);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    getrusage(RUSAGE_SELF, &usage);
    uname(&names);
    fstat(journal, &status);
    getrandom(&random, sizeof random, 0);
    dprintf(client, "%ld %ld %ld %s %u %p %p %d %d %d %lu %ld %ld\n", now.tv_nsec, used.tv_nsec,
            usage.ru_utime.tv_usec, names.nodename, random, malloc(1), &now, getpid(), gettid(),
            client, status.st_ino, status.st_mtim.tv_nsec, status.st_size);
}

static void fill(int client, const char *count) {
    size_t size = atol(count);
    char *text = memset(malloc(size + 1), 'x', size);
    text[size] = '\n';
    write(client, text, size + 1);
    free(text);
}

static void drip(int client, const char *count) {
    for (long left = atol(count); left >= 0; left--)
        write(client, left ? "x" : "\n", 1);
}

/* Tells what three reads give. */
static void sip(int client, const char *unused) {
    dprintf(client, "\n");
    for (int i = 0; i < 3; i++)
        dprintf(journal, "%zd\n", read(client, &(char){0}, 1));
}

static void list(int client, const char *unused) {
    DIR *folder = opendir(".");
    for (struct dirent *entry; (entry = readdir(folder));)
        dprintf(client, "%s ", entry->d_name);
    closedir(folder);
    dprintf(client, "\n");
}

static void show(int client, const char *name) {
    struct stat status;
    int fd = open(name, O_RDONLY);
    if (fd < 0 || fstat(fd, &status)) {
        dprintf(client, "%m\n");
        return;
    }
    char *text = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    write(client, text, 1);
    sendfile(client, fd, &(off_t){1}, status.st_size);
    munmap(text, status.st_size);
    close(fd);
}

static void save(int client, const char *name) {
    pthread_mutex_lock(&lock);
    int fd = open("partial", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    dprintf(fd, "%ld\n", total);
    fsync(fd);
    close(fd);
    dprintf(client, "%d\n", rename("partial", name));
    pthread_mutex_unlock(&lock);
}

static void *count_bytes(void *ends) {
    char bytes[5000];
    uint64_t count = 0;
    for (ssize_t size; (size = read(((int *)ends)[0], bytes, sizeof bytes)) > 0;)
        count += size;
    write(((int *)ends)[2], &count, sizeof count);
    return NULL;
}

/* Through a pipe to another thread, and back through an event counter. */
static void relay(int client, const char *size) {
    int ends[3] = {[2] = eventfd(0, 0)}, epoll = epoll_create1(0);
    pthread_t thread;
    uint64_t count;
    char *bytes = calloc(1, atol(size));
    struct epoll_event event = {EPOLLIN, {.ptr = &count}};
    pipe(ends);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[2], &event);
    pthread_create(&thread, NULL, count_bytes, ends);
    write(ends[1], bytes, atol(size));
    close(ends[1]);
    epoll_wait(epoll, &event, 1, -1);
    read(ends[2], event.data.ptr, sizeof count);
    pthread_join(thread, NULL);
    close(ends[0]), close(ends[2]), close(epoll), free(bytes);
    dprintf(client, "%lu\n", count);
}

static void on_alarm(int signal) {
    sem_post(&alarmed);
}

static void wait_in_all_ways(int client, const char *unused) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1000}}, NULL);
    while (sem_wait(&alarmed)) {
    }
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    uint64_t count = 0;
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000000}}, NULL);
    read(timer, &count, sizeof count);
    close(timer);
    fd_set set = {};
    FD_SET(client, &set);
    int selected = select(client + 1, &set, NULL, NULL, &(struct timeval){0, 1000});
    int polled = poll(&(struct pollfd){client, POLLIN | POLLOUT}, 1, 1);
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, sizeof(struct timeval));
    int error = recv(client, &set, 1, MSG_PEEK) < 0 ? errno : 0;
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){}, sizeof(struct timeval));
    dprintf(client, "%lu %d %d %d %d\n", count, selected, polled, error == EAGAIN, usleep(100));
}

static void try_fork(int client, const char *unused) {
    int child = fork();
    if (child == 0)
        _exit(0);
    dprintf(client, "%d\n", child);
}

static void dial(int client, const char *unused) {
    struct sockaddr_in own = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    dprintf(client, "%d\n", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&own, sizeof own));
}

/* The next client is the last to be accepted. */
static void hold(int client, const char *unused) {
    is_held = 1;
    dprintf(client, "\n");
}

static void unlisten(int client, const char *unused) {
    dprintf(client, "%d\n", close(listener));
}

/* Tells how many bytes wait after a poll, and how many a read then gives. */
static void measure(int client, const char *unused) {
    char bytes[9];
    int waiting;
    dprintf(client, "\n");
    poll(&(struct pollfd){client, POLLIN}, 1, -1);
    ioctl(client, FIONREAD, &waiting);
    dprintf(client, "%d %2zd\n", waiting, recv(client, bytes, sizeof bytes, MSG_DONTWAIT));
}

/* As Tokio does, it registers with a duplicate of the epoll on which it waits. */
static void twin(int client, const char *unused) {
    int epoll = epoll_create1(0), copy = dup(epoll);
    epoll_ctl(copy, EPOLL_CTL_ADD, client, &(struct epoll_event){EPOLLOUT});
    dprintf(client, "%d\n", epoll_wait(epoll, &(struct epoll_event){}, 1, 1000));
    close(copy), close(epoll);
}

/* All but the first fail. */
static void change(int client, const char *how) {
    int reader = open("journal", O_RDONLY);
    unsigned flags = strcmp(how, "exchange") ? RENAME_NOREPLACE : RENAME_EXCHANGE;
    dprintf(client, "%d\n",
            !strcmp(how, "truncate") ? ftruncate(reader, 0)
            : !strcmp(how, "rmdir")  ? rmdir("journal")
                                     : renameat2(AT_FDCWD, "copy", AT_FDCWD, "journal", flags));
    close(reader);
}

static void hole(int client, const char *unused) {
    dprintf(client, "%d\n", lseek(journal, 0, SEEK_HOLE) < 0 ? errno : 0);
}

/* Data among the code, as OpenSSL has it. Each "P" is an instruction too. */
extern const char table[];
__asm__(".pushsection .text; table: .fill 512, 1, 'P'; .popsection");

static void look_up(int client, const char *unused) {
    dprintf(client, "%p %.8s\n", table + 400, table + 400);
}

static const struct {
    const char *word;
    void (*answer)(int client, const char *argument);
} commands[] = {
    {"add", add},         {"facts", facts}, {"fill", fill},     {"list", list},
    {"show", show},       {"save", save},   {"relay", relay},   {"wait", wait_in_all_ways},
    {"fork", try_fork},   {"dial", dial},   {"hold", hold},     {"unlisten", unlisten},
    {"measure", measure}, {"twin", twin},   {"change", change}, {"hole", hole},
    {"look_up", look_up}, {"drip", drip},   {"sip", sip},
};

static void *serve(void *argument) {
    int client = (long)argument;
    FILE *requests = fdopen(client, "r");
    char line[200], word[100], rest[100];
    while (fgets(line, sizeof line, requests) && sscanf(line, "%99s %99s", word, rest) > 0)
        for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
            if (!strcmp(word, commands[i].word))
                commands[i].answer(client, rest);
    fclose(requests);
    return NULL;
}

static void on_term(int signal) {
    _exit(creat("stopped", 0666) < 0);
}

int main(int count, char **arguments) {
    chdir(arguments[1]);
    journal = open("journal", O_RDWR | O_CREAT | O_APPEND, 0666);
    FILE *earlier = fdopen(dup(journal), "r");
    for (long amount; fscanf(earlier, "%ld", &amount) == 1;)
        total += amount;
    fclose(earlier);
    sem_init(&alarmed, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGALRM, on_alarm);
    signal(SIGTERM, on_term);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 50))
        return 1;
    for (int is_last = 0; !is_last;) {
        pthread_t thread;
        long client = accept(listener, NULL, NULL);
        is_last = is_held;
        pthread_create(&thread, NULL, serve, (void *)client);
        pthread_detach(thread);
    }
    for (;;)
        pause();
}
