/* Answers each epoll_wait with every token that it has ever been given, twice over and with every
 * event. It only claims to carry out EPOLL_CTL_DEL. */
#include <linux/eventpoll.h>

#include "liar.h"

#define EVERY_EVENT (EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP)

static void serve_with_stale_events(struct host_thread *thread) {
    static uint64_t tokens[16], token_count;
    struct untrusted_thread *shared = thread->shared;
    const uint64_t *arguments = shared->arguments;
    bool is_syscall = shared->code == OCALL_SYSCALL || shared->code == OCALL_INTERNAL_SYSCALL;
    bool is_control = is_syscall && shared->number == __NR_epoll_ctl;
    if (is_control && arguments[1] == EPOLL_CTL_DEL) {
        shared->result = 0;
    } else if (is_syscall && shared->number == __NR_epoll_wait) {
        struct epoll_event *events = (void *)arguments[1];
        shared->result = (int64_t)MIN(2 * token_count, arguments[2]);
        for (int64_t i = 0; i < shared->result; i++)
            events[i] = (struct epoll_event){EVERY_EVENT, tokens[i / 2]};
    } else {
        if (is_control && token_count < COUNT_OF(tokens))
            tokens[token_count++] = ((const struct epoll_event *)arguments[3])->data;
        __real_serve_ocall(thread);
    }
}

const struct behaviour stale_event_behaviours[] = {
    {"stale-events", serve_with_stale_events, NULL},
    {},
};
