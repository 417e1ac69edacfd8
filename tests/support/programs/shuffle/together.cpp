/* Each thread does something else over and over, from frames of varying depth, under a timer. */
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <execinfo.h>
#include <spawn.h>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static char *self;

[[gnu::noipa]] static long descend(int depth, long (*leaf)()) {
    volatile long below = depth ? descend(depth - 1, leaf) : leaf();
    return below * 3 % 1000003 + depth;
}

static long computes() {
    long sum = 0;
    for (volatile int i = 0; i < 20000; i++)
        sum += i;
    getppid();
    return sum;
}

static long throws() {
    computes();
    throw std::runtime_error("thrown");
}

static long status_of(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child ? status : -errno;
}

static long forks() {
    pid_t child = fork();
    if (!child)
        _exit(descend(5, computes) % 100);
    return status_of(child);
}

static long spawns() {
    pid_t child;
    char *arguments[] = {self, nullptr};
    return posix_spawn(&child, self, nullptr, nullptr, arguments, nullptr) ?: status_of(child);
}

static long loads() {
    void *library = dlopen("libz.so.1", RTLD_LAZY);
    long sum = ((long (*)(long, const char *, int))dlsym(library, "crc32"))(0, "abc", 3);
    return sum + dlclose(library);
}

static long traces() {
    void *frames[64];
    computes();
    return backtrace(frames, 64);
}

static long starts_thread() {
    long result;
    std::thread([&] { result = descend(3, computes); }).join();
    return result;
}

static long uses_pipe() {
    int ends[2];
    char bytes[3000] = {7};
    long sum = pipe(ends);
    sum += write(ends[1], bytes, sizeof bytes);
    sum += read(ends[0], bytes, sizeof bytes) + bytes[0];
    return sum + close(ends[0]) + close(ends[1]);
}

static void handle(int) {
    descend(3, []() -> long { return getpid(); });
}

int main(int count, char **arguments) {
    self = arguments[0];
    if (count < 2)
        return 7;
    signal(SIGALRM, handle);
    ualarm(30000, 30000);
    struct {
        long (*work)();
        int rounds;
        long sum;
    } jobs[] = {{computes, 100}, {throws, 100}, {forks, 10},          {spawns, 10},    {loads, 100},
                {loads, 100},    {traces, 100}, {starts_thread, 100}, {uses_pipe, 100}};
    std::vector<std::thread> threads;
    for (auto &job : jobs)
        threads.emplace_back([&job] {
            for (int round = 0; round < job.rounds; round++)
                try {
                    job.sum += descend(round % 9, job.work);
                } catch (std::exception &) {
                    job.sum++;
                }
        });
    for (auto &thread : threads)
        thread.join();
    for (auto &job : jobs)
        printf("%ld\n", job.sum);
}
