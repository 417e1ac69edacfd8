/* Each forwarded call that takes a pointer, once, with a look at what it wrote. It runs without
 * privileges, so the calls that would change the machine only reach the kernel's refusal. */
#include "calls.h"

#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/keyctl.h>
#include <linux/landlock.h>
#include <linux/openat2.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>

#define NOBODY 65534
#define HERE AT_FDCWD

static char text[4096];
static struct stat status;
static struct timespec no_time, moment = {0, 1000};

static void transfers(void) {
    int fd = CALL(open, "data", O_RDWR | O_CREAT, 0600);
    struct iovec out[] = {{"de", 2}, {"f", 1}}, in[] = {{text, 1}, {text + 1, 2}};
    CALL(write, fd, "abc", 3);
    CALL(writev, fd, out, 2);
    CALL(pwrite64, fd, "ghi", 3, 6);
    CALL(pwritev, fd, out, 2, 9, 0);
    CALL(pwritev2, fd, out, 2, 12, 0, 0);
    CALL(read, fd, text, 3), SHOW_TEXT(text);
    CALL(readv, fd, in, 2), SHOW_TEXT(text);
    CALL(pread64, fd, text, 3, 1), SHOW_TEXT(text);
    CALL(preadv, fd, in, 2, 2, 0), SHOW_TEXT(text);
    CALL(preadv2, fd, in, 2, 3, 0, 0), SHOW_TEXT(text);
    int ends[2], copy = CALL(creat, "copy", 0600);
    off_t from = 1, to = 2;
    CALL(pipe, ends);
    CALL(pipe2, ends, O_CLOEXEC), SHOW(ends[1]);
    CALL(sendfile, copy, fd, &from, 4), SHOW(from);
    CALL(copy_file_range, fd, &from, copy, &to, 4, 0), SHOW(to);
    CALL(splice, fd, &from, ends[1], NULL, 4, 0), SHOW(from);
    CALL(vmsplice, ends[1], out, 2, 0);
    int count;
    CALL(ioctl, ends[0], FIONREAD, &count), SHOW(count);
    struct flock lock = {F_WRLCK};
    CALL(fcntl, fd, F_GETLK, &lock), SHOW(lock.l_type);
    CALL(cachestat, fd, (uint64_t[2]){0, 1}, text, 0);
    CALL(memfd_create, "name", 0);
}

static void names(void) {
    CALL(mkdir, "a", 0700);
    CALL(mkdirat, HERE, "b", 0700);
    CALL(mknod, "a/fifo", S_IFIFO | 0600, 0);
    CALL(mknodat, HERE, "fifo", S_IFIFO | 0600, 0);
    CALL(symlink, "data", "link");
    CALL(symlinkat, "link", HERE, "link2");
    CALL(link, "data", "hard");
    CALL(linkat, HERE, "link", HERE, "hard2", AT_SYMLINK_FOLLOW);
    CALL(rename, "hard", "one");
    CALL(renameat, HERE, "one", HERE, "two");
    CALL(renameat2, HERE, "two", HERE, "hard2", RENAME_EXCHANGE);
    CALL(unlink, "two");
    CALL(unlinkat, HERE, "hard2", 0);
    CALL(rmdir, "b");
    CALL(readlink, "link", text, 99), SHOW_TEXT(text);
    CALL(readlinkat, HERE, "link2", text, 99), SHOW_TEXT(text);
    int folder = CALL(openat, HERE, "a", O_DIRECTORY);
    CALL(getdents64, folder, text, sizeof text);
    folder = CALL(openat2, HERE, "a", &(struct open_how){O_DIRECTORY}, sizeof(struct open_how));
    CALL(getdents, folder, text, sizeof text);
    CALL(chdir, "a");
    QUIET_CALL(getcwd, text, sizeof text), SHOW_TEXT(strrchr(text, '/'));
    CALL(chdir, "..");
    CALL(inotify_add_watch, inotify_init(), "a", IN_CREATE);
}

static void show_file(void) {
    stat("data", &status);
    printf("  mode %o, size %ld, changed %ld\n", status.st_mode, status.st_size, status.st_mtime);
}

static void attributes(void) {
    int fd = open("data", O_RDONLY);
    struct statx extended;
    struct statfs volume;
    CALL(truncate, "data", 5);
    CALL(stat, "link", &status), SHOW(status.st_size);
    CALL(lstat, "link", &status), SHOW(status.st_size);
    CALL(fstat, fd, &status), SHOW(status.st_size);
    CALL(newfstatat, HERE, "link", &status, AT_SYMLINK_NOFOLLOW), SHOW(status.st_size);
    CALL(statx, fd, "", AT_EMPTY_PATH, STATX_SIZE, &extended), SHOW(extended.stx_size);
    CALL(statfs, ".", &volume), SHOW(volume.f_type);
    CALL(fstatfs, fd, &volume), SHOW(volume.f_namelen);
    CALL(access, "data", R_OK);
    CALL(faccessat, HERE, "data", X_OK);
    CALL(faccessat2, HERE, "link", W_OK, AT_EACCESS);
    CALL(chown, "data", -1, -1);
    CALL(lchown, "link", -1, -1);
    CALL(fchownat, HERE, "data", -1, -1, 0);
    CALL(utime, "data", (long[]){1, 2}), CALL(chmod, "data", 0601), show_file();
    CALL(utimes, "data", (long[]){1, 0, 3, 0}), CALL(fchmodat, HERE, "data", 0602), show_file();
    CALL(futimesat, HERE, "data", (long[]){1, 0, 4, 0}), show_file();
    CALL(utimensat, fd, NULL, (long[]){1, 0, 5, 0}, 0), CALL(fchmodat2, HERE, "data", 0603, 0);
    show_file();
    CALL(file_getattr, HERE, "data", text, 24, 0);
    CALL(file_setattr, HERE, "data", text, 24, 0);
}

static void extended_attributes(void) {
    int fd = open("data", O_RDONLY);
    struct {
        const char *value;
        uint32_t size, flags;
    } given = {"four", 4}, taken = {text, 99};
    memset(text, 0, sizeof text);
    CALL(setxattr, "data", "user.a", "1", 1, 0);
    CALL(lsetxattr, "data", "user.b", "22", 2, 0);
    CALL(fsetxattr, fd, "user.c", "333", 3, 0);
    CALL(setxattrat, HERE, "data", 0, "user.d", &given, sizeof given);
    CALL(getxattr, "data", "user.c", NULL, 0);
    CALL(lgetxattr, "data", "user.b", text, 99), SHOW_TEXT(text);
    CALL(fgetxattr, fd, "user.c", text, 99), SHOW_TEXT(text);
    CALL(getxattrat, HERE, "data", 0, "user.d", &taken, sizeof taken), SHOW_TEXT(text);
    CALL(listxattr, "data", text, 99);
    CALL(llistxattr, "data", text, 1);
    CALL(flistxattr, fd, text, 99);
    CALL(listxattrat, HERE, "data", 0, text, 99);
    CALL(removexattr, "data", "user.a");
    CALL(lremovexattr, "data", "user.b");
    CALL(fremovexattr, fd, "user.c");
    CALL(removexattrat, HERE, "data", 0, "user.d");
}

static void sockets(void) {
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), one = 1;
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, peer;
    socklen_t length = sizeof address;
    CALL(setsockopt, server, SOL_SOCKET, SO_REUSEADDR, &one, sizeof one);
    CALL(bind, server, &address, sizeof address);
    listen(server, 2);
    CALL(getsockname, server, &address, &length);
    CALL(connect, client, &address, sizeof address);
    int accepted = CALL(accept, server, &peer, &length);
    connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address);
    CALL(accept4, server, &peer, &length, 0), SHOW(peer.sin_addr.s_addr);
    CALL(getpeername, client, &peer, &length), SHOW(peer.sin_port == address.sin_port);
    CALL(getsockopt, server, SOL_SOCKET, SO_TYPE, &one, &length), SHOW(length);
    CALL(sendto, client, "hello", 6, 0, NULL, 0);
    CALL(recvfrom, accepted, text, 99, 0, &peer, &length), SHOW_TEXT(text);
    struct ifconf interfaces = {sizeof text, {text}};
    CALL(ioctl, server, SIOCGIFCONF, &interfaces), SHOW_TEXT(text), SHOW(interfaces.ifc_len);

    int ends[2];
    struct iovec out = {"message", 8}, in = {text, 99};
    struct mmsghdr sent[2] = {{{.msg_iov = &out, 1}}, {{.msg_iov = &out, 1}}};
    struct mmsghdr taken[2] = {{{.msg_iov = &in, 1}}, {{.msg_iov = &in, 1}}};
    CALL(socketpair, AF_UNIX, SOCK_DGRAM, 0, ends);
    CALL(sendmsg, ends[0], sent, 0);
    CALL(sendmmsg, ends[0], sent, 2, 0), SHOW(sent[1].msg_len);
    CALL(recvmsg, ends[1], taken, 0), SHOW_TEXT(text);
    CALL(recvmmsg, ends[1], taken, 2, 0, &(struct timespec){60}), SHOW(taken[1].msg_len);
}

static void events(void) {
    sigset_t none = {0};
    struct pollfd polled = {STDOUT_FILENO, POLLOUT};
    CALL(poll, &polled, 1, -1), SHOW(polled.revents);
    CALL(ppoll, &polled, 1, &no_time, &none, 8), SHOW(polled.revents);
    uint64_t set = 1 << STDOUT_FILENO;
    CALL(select, 2, NULL, &set, NULL, &no_time), SHOW(set);
    CALL(pselect6, 2, NULL, NULL, &set, &no_time, (long[]){(long)&none, 8}), SHOW(set);
    int epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLOUT, {.u64 = 0x123456789a}};
    CALL(epoll_ctl, epoll, EPOLL_CTL_ADD, STDOUT_FILENO, &event);
    CALL(epoll_wait, epoll, &event, 1, -1), SHOW(event.data.u64);
    CALL(epoll_pwait, epoll, &event, 1, -1, &none, 8), SHOW(event.events);
    CALL(epoll_pwait2, epoll, &event, 1, &no_time, &none, 8), SHOW(event.data.u64);
}

static void clocks(void) {
    struct itimerspec hour = {{7, 0}, {3600, 0}}, left;
    struct timex adjustment = {0};
    int timer, fd = syscall(__NR_timerfd_create, CLOCK_MONOTONIC, 0);
    CALL(clock_gettime, CLOCK_THREAD_CPUTIME_ID, &left);
    CALL(clock_getres, CLOCK_MONOTONIC, &left), SHOW(left.it_interval.tv_nsec);
    CALL(nanosleep, &moment, &left);
    CALL(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment, &left);
    void *shared_word = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CALL(futex, shared_word, FUTEX_WAIT, 0, &moment);
    CALL(setitimer, ITIMER_VIRTUAL, &hour, &left);
    CALL(getitimer, ITIMER_VIRTUAL, &left), SHOW(left.it_interval.tv_sec);
    CALL(timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_NONE}, &timer);
    CALL(timer_settime, timer, 0, &hour, &left);
    CALL(timer_gettime, timer, &left), SHOW(left.it_interval.tv_sec);
    CALL(timerfd_settime, fd, 0, &hour, &left);
    CALL(timerfd_gettime, fd, &left), SHOW(left.it_interval.tv_sec);
    QUIET_CALL(adjtimex, &adjustment), SHOW(adjustment.tick > 0);
    QUIET_CALL(clock_adjtime, CLOCK_REALTIME, &(struct timex){0});
    QUIET_CALL(times, text);
}

static void ignore(int signal) {
}

static void signals(void) {
    uint64_t set = 1 << (SIGUSR1 - 1), pending;
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE}, taken;
    info.si_value.sival_int = 42;
    signal(SIGUSR1, ignore);
    syscall(__NR_rt_sigprocmask, SIG_BLOCK, &set, NULL, 8);
    CALL(rt_sigqueueinfo, getpid(), SIGUSR1, &info);
    CALL(rt_sigpending, &pending, 8), SHOW(pending);
    CALL(rt_sigtimedwait, &set, &taken, &no_time, 8), SHOW(taken.si_value.sival_int);
    CALL(rt_tgsigqueueinfo, getpid(), gettid(), SIGUSR1, &info);
    CALL(rt_sigsuspend, &(uint64_t){0}, 8);
    CALL(pidfd_send_signal, syscall(__NR_pidfd_open, getpid(), 0), SIGUSR1, &info, 0);
    int fd = CALL(signalfd, -1, &set, 8);
    CALL(signalfd4, fd, &set, 8, 0), SHOW(read(fd, text, sizeof text));
}

static void process(void) {
    uint32_t ids[3], sets[6];
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct rlimit limit;
    struct rusage usage;
    struct utsname names;
    struct sysinfo machine;
    CALL(getresuid, ids, ids + 1, ids + 2), SHOW(ids[2]);
    CALL(getresgid, ids, ids + 1, ids + 2), SHOW(ids[2]);
    CALL(getgroups, sizeof text / sizeof(gid_t), text);
    CALL(capget, &header, sets), SHOW(sets[0]);
    CALL(capset, &header, sets);
    CALL(prlimit64, 0, RLIMIT_CORE, &(struct rlimit){0, 0}, &limit), SHOW(limit.rlim_max);
    CALL(getrusage, RUSAGE_SELF, &usage), SHOW(usage.ru_maxrss > 0);
    CALL(prctl, PR_SET_NAME, "a name that is far too long");
    CALL(prctl, PR_GET_NAME, text), SHOW_TEXT(text);
    CALL(uname, &names), SHOW_TEXT(names.release);
    CALL(sysinfo, &machine), SHOW(machine.mem_unit);
    CALL(ustat, 0, text);
    int child_status;
    siginfo_t info;
    if (fork() == 0)
        _exit(3);
    CALL(waitid, P_ALL, 0, &info, WEXITED | WNOWAIT, &usage), SHOW(info.si_status);
    QUIET_CALL(wait4, -1, &child_status, 0, &usage), SHOW(child_status);
}

static void scheduling(void) {
    int priority = 0;
    uint32_t attributes[14];
    uint64_t nodes[16] = {1};
    CALL(sched_getaffinity, 0, 1024, text);
    CALL(sched_setaffinity, 0, 1024, text);
    CALL(sched_setparam, 0, &priority);
    CALL(sched_setscheduler, 0, SCHED_BATCH, &priority);
    CALL(sched_getparam, 0, &priority), SHOW(priority);
    CALL(sched_getattr, 0, attributes, sizeof attributes, 0), SHOW(attributes[1]);
    CALL(sched_setattr, 0, attributes, 0);
    CALL(sched_rr_get_interval, 0, text);
    CALL(getcpu, attributes, attributes + 1);
    struct futex_waitv word = {0, (uint64_t)&nodes[1], FUTEX_32};
    CALL(futex_waitv, &word, 1, 0, &no_time, CLOCK_MONOTONIC);
    CALL(migrate_pages, 0, 65, nodes, nodes);
    CALL(mbind, (uint64_t)text & -4096, 4096, 1, nodes, 65, 0);
    CALL(set_mempolicy, 1, nodes, 65);
    CALL(get_mempolicy, &priority, nodes, 1025, NULL, 0), SHOW(priority);
}

static void queues(void) {
    struct {
        long type;
        char text[8];
    } sent = {5, "queued"}, taken;
    struct msqid_ds queue_status;
    struct shmid_ds segment_status;
    int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 2, 0600);
    int segment = shmget(IPC_PRIVATE, 123, 0600);
    unsigned short values[2] = {3, 4};
    CALL(msgsnd, queue, &sent, 7, 0);
    CALL(msgctl, queue, IPC_STAT, &queue_status), SHOW(queue_status.msg_qnum);
    CALL(msgrcv, queue, &taken, 8, 0, 0), SHOW(taken.type), SHOW_TEXT(taken.text);
    CALL(semctl, set, 0, SETALL, values);
    CALL(semop, set, &(struct sembuf){1, 2}, 1);
    CALL(semtimedop, set, &(struct sembuf){0, -9}, 1, &moment);
    CALL(semctl, set, 0, GETALL, values), SHOW(values[1]);
    CALL(shmctl, segment, IPC_STAT, &segment_status), SHOW(segment_status.shm_segsz);
    msgctl(queue, IPC_RMID, NULL), semctl(set, 0, IPC_RMID), shmctl(segment, IPC_RMID, NULL);

    char name[32];
    unsigned priority;
    struct mq_attr attributes = {0, 2, 16};
    sprintf(name, "every-pointer-%d", getpid());
    int fd = CALL(mq_open, name, O_RDWR | O_CREAT, 0600, &attributes);
    CALL(mq_unlink, name);
    CALL(mq_notify, fd, &(struct sigevent){.sigev_notify = SIGEV_NONE});
    CALL(mq_timedsend, fd, "posted", 7, 3, &no_time);
    CALL(mq_getsetattr, fd, &attributes, &attributes), SHOW(attributes.mq_curmsgs);
    CALL(mq_timedreceive, fd, text, 16, &priority, &no_time), SHOW(priority), SHOW_TEXT(text);
}

static void descriptions(void) {
    uint64_t right = LANDLOCK_ACCESS_FS_READ_FILE;
    int ruleset = CALL(landlock_create_ruleset, &right, sizeof right, 0);
    struct landlock_path_beneath_attr rule = {right, open(".", O_PATH)};
    CALL(landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    long key = QUIET_CALL(add_key, "user", "name", "value", 6, KEY_SPEC_THREAD_KEYRING);
    QUIET_CALL(request_key, "user", "name", NULL, 0);
    CALL(keyctl, KEYCTL_READ, key, text, 99), SHOW_TEXT(text);
    uint64_t request[3] = {sizeof request, -1}, ids[1];
    CALL(listmount, request, ids, 1, 0);
    request[1] = ids[0], request[2] = 1;
    CALL(statmount, request, text, sizeof text, 0);
    QUIET_CALL(listns, (uint64_t[4]){32}, ids, 1, 0);
    uint32_t size = sizeof text;
    CALL(lsm_list_modules, text, &size, 0), SHOW(size);
    size = sizeof text;
    CALL(lsm_get_self_attr, 100, text, &size, 0);
    CALL(lsm_set_self_attr, 0, (uint64_t[4]){0, 0, 32}, 32, 0);
    CALL(sysfs, 2, 0, text), SHOW_TEXT(text);
    CALL(name_to_handle_at, HERE, ".", (uint32_t[34]){128}, &size, 0);
    CALL(open_tree, HERE, ".", 0);
    CALL(open_tree_attr, HERE, ".", 0, NULL, 0);
}

/* Without privileges, and with arguments that would change nothing even with them. */
static void refusals(void) {
    const long no_such_time[] = {-1, -1};
    CALL(setgroups, -1, text);
    CALL(chroot, "missing");
    CALL(clock_settime, CLOCK_REALTIME, no_such_time);
    CALL(settimeofday, no_such_time, NULL);
    CALL(sethostname, text, -1);
    CALL(setdomainname, text, -1);
    CALL(syslog, 3, text, 0);
    CALL(acct, "missing");
    CALL(swapon, "missing", 0);
    CALL(swapoff, "missing");
    CALL(mount, "none", "missing", "none", 0, "");
    CALL(umount2, "missing", 0);
    CALL(pivot_root, "missing", "missing");
    CALL(move_mount, HERE, "missing", HERE, "missing", 0);
    CALL(mount_setattr, HERE, "missing", 0, (uint64_t[4]){1}, 32);
    CALL(fsopen, "", 0);
    CALL(fspick, HERE, "missing", 0);
    CALL(fsconfig, STDIN_FILENO, 1, "key", "value", 0);
    CALL(quotactl, 0x80000400, "missing", 0, text);
    CALL(quotactl_fd, STDIN_FILENO, 0x80000400, 0, text);
    CALL(init_module, text, 0, "");
    CALL(finit_module, 9999, "", 0);
    CALL(delete_module, "", 0);
}

int main(void) {
    chmod(".", 0777);
    if (getuid() == 0 && (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY)))
        return 1;
    void (*const parts[])(void) = {
        transfers, names,   attributes, extended_attributes, sockets,      events,  clocks,
        signals,   process, queues,     scheduling,          descriptions, refusals};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        parts[i]();
}
