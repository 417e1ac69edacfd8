/* The proxy: a shared library that stands in for the real one, outside the enclave. `split` adds
 * the interface, and a stub for each symbol. docs/internals/libraries.md has the design. */
#pragma once
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "library_shared/buffers.h"
#include "library_shared/queue.h"

/* identity.c */
extern const char *soname;
extern char *image_path;
void identity_find(void);
/* The stub of one of the interface's functions, for a table of functions that the proxy provides.
 */
void *proxy_stub(uint32_t index);
/* A call has no way to report these failures, so they end the program with status 125. */
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char *format, ...);
[[noreturn]] void fail_for(enum verdict verdict, const char *action, uint32_t subject);

/* pkcs11.c: what a call returns that could not be passed on. */
uint64_t pkcs11_refused(uint32_t index, const uint8_t *frame, enum verdict verdict,
                        uint32_t subject);

/* helper.c */
struct helper {
    struct queue *queue;
    int pid;
    unsigned long long start_time; /* tells it from a later process with its id; 0 if unknown */
    struct sockaddr_un mailbox;
    socklen_t mailbox_size;
    uint64_t token; /* its mailbox drops letters that lack this */
};

/* What a new helper takes over. */
struct helper_ends {
    int queue, mailbox;
};

void helper_note_environment(void);
void helper_forget_environment(void);
/* Makes a queue and a mailbox. On false, errno says why. */
bool helper_prepare(struct helper *helper, struct helper_ends *ends);
void helper_start(struct helper *helper);
void helper_set_pid(struct helper *helper, int pid);
bool helper_is_alive(const struct helper *helper);
bool helper_send_descriptor(const struct helper *helper, int descriptor);

/* call.c */
void texts_after_fork(void);

/* connection.c */
struct caller {
    uint32_t lane, misses;
    int stream; /* in place of a lane, under audit */
    bool has_stream, is_busy;
    struct message request, answer;
    struct buffers buffers;
};

void proxy_set_up(void);
/* The calling thread's own, with a lane and a running helper. */
struct caller *caller_begin(const char *action);
/* Sends the request, and returns the answer's verdict. */
enum verdict caller_exchange(struct caller *caller);

/* audited.c */
extern bool is_audited;
void audited_detect(void);
void audited_connect(struct caller *caller, const char *action);
void audited_exchange(struct caller *caller);
