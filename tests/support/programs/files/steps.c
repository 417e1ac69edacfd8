/* Runs the steps that its arguments name, and prints one line for each: its result, or its errno.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <unistd.h>

static char answer[8192];

static int read_text(int fd) {
    return fd < 0 || read(fd, answer, sizeof answer - 1) < 0 ? -1 : close(fd);
}

static int do_read(char **words) {
    return read_text(open(words[0], O_RDONLY));
}

static int do_read_at(char **words) {
    return read_text(openat(open(words[0], O_RDONLY), words[1], O_RDONLY));
}

static int do_read_offset(char **words) {
    int fd = open(words[0], O_RDONLY);
    return fd < 0 || pread(fd, answer, 8, atol(words[1])) < 0 ? -1 : close(fd);
}

static int do_write(char **words) {
    int fd = open(words[0], O_WRONLY | O_CREAT | O_TRUNC, 0644);
    return fd < 0 || write(fd, "written", 7) != 7 ? -1 : close(fd);
}

static int do_size(char **words) {
    struct stat status;
    return stat(words[0], &status) < 0 ? -1 : sprintf(answer, "%ld", (long)status.st_size);
}

static int do_list(char **words) {
    struct dirent **names;
    int count = scandir(words[0], &names, NULL, alphasort);
    for (int i = 2; i < count; i++)
        strcat(strcat(answer, i > 2 ? " " : ""), names[i]->d_name);
    return count;
}

static int do_readlink(char **words) {
    return readlink(words[0], answer, sizeof answer - 1);
}

static int do_realpath(char **words) {
    return realpath(words[0], answer) ? 0 : -1;
}

static int do_cd(char **words) {
    return chdir(words[0]) == 0 && getcwd(answer, sizeof answer) ? 0 : -1;
}

static int do_chroot(char **words) {
    return chroot(words[0]);
}

static int do_mkdir(char **words) {
    return mkdir(words[0], 0755);
}

static int do_unlink(char **words) {
    return unlink(words[0]);
}

static int do_chmod(char **words) {
    return chmod(words[0], 0600);
}

static int do_rename(char **words) {
    return rename(words[0], words[1]);
}

static int do_getenv(char **words) {
    return sprintf(answer, "%s", getenv(words[0]) ? getenv(words[0]) : "unset");
}

static int do_dlopen(char **words) {
    return sprintf(answer, dlopen(words[0], RTLD_NOW) ? "loaded" : "not loaded");
}

static int do_map_code(char **words) {
    int fd = open(words[0], O_RDONLY);
    return mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED ? -1 : 0;
}

static int do_generate(char **words) {
    (void)words;
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[0] = (char)0xc3; /* ret */
    if (mprotect(page, 4096, PROT_READ | PROT_EXEC) < 0)
        return -1;
    ((void (*)(void))page)();
    return 0;
}

static int do_share(char **words) {
    return mmap(NULL, 4096, PROT_READ, MAP_SHARED, open(words[0], O_RDONLY), 0) == MAP_FAILED ? -1
                                                                                              : 0;
}

static int do_symlink(char **words) {
    return symlink(words[0], words[1]);
}

/* With arguments that make it fail on any host, and change nothing. */
static int do_bad_call(char **words) {
    return syscall(atol(words[0]), -1L, -1L, -1L, -1L, -1L, -1L);
}

/* Takes that many descriptors of the file, by open and dup in turn. */
static int do_hoard(char **words) {
    for (int left = atoi(words[1]); left > 0; left -= 2)
        if (dup(open(words[0], O_RDONLY)) < 0)
            return -1;
    return 0;
}

static int do_limit_descriptors(char **words) {
    struct rlimit limit = {atoi(words[0]), atoi(words[0])};
    if (setrlimit(RLIMIT_NOFILE, &limit) < 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return -1;
    return sprintf(answer, "%ld", (long)limit.rlim_max);
}

static int do_statfs(char **words) {
    return statfs(words[0], &(struct statfs){});
}

static int do_address_limit(char **words) {
    (void)words;
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) ?: sprintf(answer, "%ld", (long)limit.rlim_cur);
}

static int do_exec(char **words) {
    return execl(words[0], words[0], words[1], NULL);
}

/* Datagram sockets, so that `connect` sends nothing. "/path" is a Unix address. */
static int use_address(char **words, int (*call)(int, const struct sockaddr *, socklen_t)) {
    struct sockaddr_in four = {AF_INET, htons(atoi(words[1]))};
    struct sockaddr_in6 six = {AF_INET6, four.sin_port};
    struct sockaddr_un local = {AF_UNIX};
    if (inet_pton(AF_INET, words[0], &four.sin_addr))
        return call(socket(AF_INET, SOCK_DGRAM, 0), (void *)&four, sizeof four);
    if (inet_pton(AF_INET6, words[0], &six.sin6_addr))
        return call(socket(AF_INET6, SOCK_DGRAM, 0), (void *)&six, sizeof six);
    strncpy(local.sun_path, words[0], sizeof local.sun_path - 1);
    return call(socket(AF_UNIX, SOCK_DGRAM, 0), (void *)&local, sizeof local);
}

static int send_byte(int fd, const struct sockaddr *address, socklen_t size) {
    return sendto(fd, "x", 1, 0, address, size);
}

static int do_connect(char **words) {
    return use_address(words, (void *)connect);
}

static int do_bind(char **words) {
    return use_address(words, (void *)bind);
}

static int do_send(char **words) {
    return use_address(words, send_byte);
}

static int do_listen_unbound(char **words) {
    (void)words;
    return listen(socket(AF_INET, SOCK_STREAM, 0), 1);
}

static void note_signal(int number) {
    sprintf(answer + strlen(answer), "[%d]", number);
}

/* Says that it is ready, and notes SIGUSR1 and SIGUSR2 until its input ends. */
static int do_await_signals(char **words) {
    (void)words;
    signal(SIGUSR1, note_signal);
    signal(SIGUSR2, note_signal);
    puts("ready");
    return getchar() == EOF ? 0 : -1;
}

static int do_raise(char **words) {
    (void)words;
    signal(SIGUSR1, note_signal);
    return raise(SIGUSR1) | kill(getpid(), SIGUSR1);
}

static const struct {
    const char *name;
    int word_count;
    int (*run)(char **words);
} steps[] = {
    {"read", 1, do_read},
    {"read-at", 2, do_read_at},
    {"read-offset", 2, do_read_offset},
    {"write", 1, do_write},
    {"size", 1, do_size},
    {"list", 1, do_list},
    {"readlink", 1, do_readlink},
    {"realpath", 1, do_realpath},
    {"cd", 1, do_cd},
    {"chroot", 1, do_chroot},
    {"mkdir", 1, do_mkdir},
    {"unlink", 1, do_unlink},
    {"chmod", 1, do_chmod},
    {"rename", 2, do_rename},
    {"getenv", 1, do_getenv},
    {"dlopen", 1, do_dlopen},
    {"map-code", 1, do_map_code},
    {"generate", 0, do_generate},
    {"share", 1, do_share},
    {"symlink", 2, do_symlink},
    {"bad-call", 1, do_bad_call},
    {"limit-descriptors", 1, do_limit_descriptors},
    {"statfs", 1, do_statfs},
    {"hoard", 2, do_hoard},
    {"address-limit", 0, do_address_limit},
    {"exec", 2, do_exec},
    {"connect", 2, do_connect},
    {"bind", 2, do_bind},
    {"send", 2, do_send},
    {"listen-unbound", 0, do_listen_unbound},
    {"await-signals", 0, do_await_signals},
    {"raise", 0, do_raise},
};

static const char *errno_name(void) {
    static const char *const names[] = {
        [EPERM] = "EPERM", [ENOENT] = "ENOENT", [EACCES] = "EACCES",   [EEXIST] = "EEXIST",
        [EXDEV] = "EXDEV", [EROFS] = "EROFS",   [ENOTDIR] = "ENOTDIR", [ELOOP] = "ELOOP",
    };
    return errno <= ELOOP && names[errno] ? names[errno] : strerror(errno);
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int at = 1; at < count;) {
        size_t i = 0;
        while (strcmp(steps[i].name, words[at]) != 0)
            if (++i == sizeof steps / sizeof *steps)
                return 2;
        memset(answer, 0, sizeof answer);
        puts(steps[i].run(words + at + 1) < 0 ? errno_name() : answer[0] ? answer : "ok");
        at += 1 + steps[i].word_count;
    }
    return 0;
}
