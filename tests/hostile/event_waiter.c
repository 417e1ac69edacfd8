/* Takes the steps that the letters of its argument name, on one epoll and one readable file. The
 * cookies count from 1. Each wait prints a line of cookies with their events. */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int epoll, file;

static void control(int operation, unsigned events) {
    static uint64_t cookie;
    epoll_ctl(epoll, operation, file, &(struct epoll_event){events, {.u64 = ++cookie}});
}

static void print_events(void) {
    struct epoll_event events[32];
    int count = epoll_wait(epoll, events, 32, 0);
    for (int i = 0; i < count; i++)
        printf("%lu:%x ", events[i].data.u64, events[i].events);
    puts(count < 0 ? "failed" : "");
    fflush(stdout);
}

int main(int count, char **words) {
    epoll = epoll_create1(0);
    file = eventfd(1, 0);
    for (const char *step = words[1]; *step; step++) {
        switch (*step) {
        case 'a':
        case 'o':
            control(EPOLL_CTL_ADD, EPOLLIN | (*step == 'o' ? EPOLLONESHOT : 0));
            break;
        case 'm':
            control(EPOLL_CTL_MOD, EPOLLOUT);
            break;
        case 'd':
            epoll_ctl(epoll, EPOLL_CTL_DEL, file, NULL);
            break;
        case 'k': /* keeps the file open under another number */
            dup(file);
            break;
        case 'c': /* a new file takes its number */
            close(file);
            file = eventfd(1, 0);
            break;
        case 'r': /* likewise, by a redirection */
            dup2(eventfd(1, 0), file);
            break;
        case 'e': /* a new epoll takes the old one's number */
            close(epoll);
            epoll = epoll_create1(0);
            break;
        default:
            print_events();
        }
    }
    return 0;
}
