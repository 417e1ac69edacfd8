/* Serves a split library under audit, as a child of the observer. It hears only from the observer,
 * over sealed socket pairs, so every request is in the trace. docs/internals/libraries.md has the
 * design. Its arguments are the path of the interface, and the directory to work in. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "library_server/library.h"
#include "procedure_server/stream.h"

/* The observer sends a byte here for each connection, with its socket. */
#define CONTROL_DESCRIPTOR STDIN_FILENO

struct session {
    int socket;
    pthread_t thread;
    struct message request, answer;
    struct call call;
};

/* The host can end any stream, and the trace would not show that. So no code of the library may
 * run because of it, not even a thread's destructors. */
[[noreturn]] static void end_with_stream(const struct message *request) {
    if (request && request->failure)
        stop("a request is too large for the library's enclave");
    _exit(0);
}

static void start_thread(void *(*run)(void *), struct session *session) {
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, run, session)))
        stop("the library's server cannot start a thread: %m");
}

/* Answers only after the thread's destructors, so that the host cannot put them off. */
static void *close_session(void *own) {
    struct session *session = own;
    pthread_detach(pthread_self());
    pthread_join(session->thread, NULL);
    if (!stream_send(session->socket, &session->answer))
        end_with_stream(NULL);
    close(session->socket);
    message_free(&session->request);
    message_free(&session->answer);
    call_free(&session->call);
    free(session);
    return NULL;
}

static void *serve(void *own) {
    struct session *session = own;
    struct message *request = &session->request, *answer = &session->answer;
    while (stream_receive(session->socket, request)) {
        uint32_t command = begin_answer(&session->call, request, answer);
        if (command == COMMAND_CLOSE_LANE) {
            session->thread = pthread_self();
            start_thread(close_session, session);
            return NULL;
        }
        library_serve(&session->call, command, request, answer);
        end_answer(&session->call, request, answer);
        if (!stream_send(session->socket, answer))
            break;
    }
    end_with_stream(request);
}

static int next_connection(int control) {
    int socket;
    alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof socket)];
    struct msghdr letter = {.msg_iov = &(struct iovec){&(char){0}, 1},
                            .msg_iovlen = 1,
                            .msg_control = rights,
                            .msg_controllen = CMSG_LEN(sizeof socket)};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(control, &letter, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *header = CMSG_FIRSTHDR(&letter);
    if (size <= 0 || !header || header->cmsg_level != SOL_SOCKET ||
        header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof socket))
        end_with_stream(NULL);
    memcpy(&socket, CMSG_DATA(header), sizeof socket);
    return socket;
}

/* Leaves the library none of the observer's descriptors, and no input. Returns the control's. */
static int shed_descriptors(void) {
    int control = STDERR_FILENO + 1;
    if (syscall(SYS_close_range, control, ~0U, 0))
        for (int each = getdtablesize(); each >= control; each--)
            close(each);
    int nothing = dup3(CONTROL_DESCRIPTOR, control, O_CLOEXEC) < 0 ? -1 : open("/dev/null", O_RDWR);
    if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        stop("the library's server cannot arrange its descriptors: %m");
    close(nothing);
    return control;
}

int main(int count, char **arguments) {
    /* They are meant for the recording, whose server may need the library while it stops. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    int control = shed_descriptors();
    if (count != 3 || chdir(arguments[2]))
        stop("the library's server cannot enter its working directory: %m");
    library_load(arguments[1]);
    for (;;) {
        struct session *session = calloc(1, sizeof *session);
        if (!session)
            stop("no memory for another thread's calls");
        session->socket = next_connection(control);
        start_thread(serve, session);
    }
}
