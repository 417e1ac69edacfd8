#include "audit/threads.h"

#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/baton.h"

#define ID_END 0x400000 /* as Linux's */

struct server_thread *server_threads;
static struct server_thread by_slot[THREAD_SLOT_LIMIT];

struct server_thread *server_thread_of(const struct host_thread *thread) {
    return &by_slot[slot_of_tcs(thread->tcs)];
}

struct server_thread *server_thread_with_id(int id) {
    struct server_thread *each = server_threads;
    while (each && each->id != id) {
        each = each->next;
    }
    return each;
}

int server_thread_add(struct host_thread *thread) {
    static int latest = SERVER_PID - 1;
    do {
        latest = latest + 1 < ID_END ? latest + 1 : SERVER_PID + 1;
    } while (server_thread_with_id(latest));
    struct server_thread *added = server_thread_of(thread);
    *added = (struct server_thread){server_threads, thread, .id = latest};
    server_threads = added;
    return latest;
}

void server_thread_remove(const struct host_thread *thread) {
    struct server_thread **link = &server_threads;
    while ((*link)->host != thread) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
}

void rouse(struct server_thread *thread) {
    if (thread->is_waiting && !audit.is_replaying) {
        host_syscall(__NR_tgkill, thread->host->process->pid, thread->host->tid, ROUSING_SIGNAL);
    }
    thread->is_waiting = false;
}
