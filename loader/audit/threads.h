/* The server's threads. Their ids are counted here, so they are the same in every run. */
#pragma once
#include "audit/call.h"

#define SERVER_PID 1000

struct server_thread {
    struct server_thread *next;
    struct host_thread *host;
    int id;
    bool is_waiting;           /* in the recorder's kernel, and nobody has roused it */
    bool is_interrupted;       /* by OCALL_THREAD_INTERRUPT */
    const void *sleeping_word; /* a futex */
};

/* Those that live, the newest first. */
extern struct server_thread *server_threads;

struct server_thread *server_thread_of(const struct host_thread *thread);
/* NULL if there is none. */
struct server_thread *server_thread_with_id(int id);

/* Returns its id. */
int server_thread_add(struct host_thread *thread);
void server_thread_remove(const struct host_thread *thread);

/* Ends its wait, so that it looks again at what it waits for. */
void rouse(struct server_thread *thread);
