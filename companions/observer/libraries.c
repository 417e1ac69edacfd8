#include "observer/libraries.h"

#include <argz.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi/procedures.h"
#include "observer/connection.h"

struct library {
    struct library *next;
    char soname[NAME_MAX + 1];
    char **arguments, **environment;
    bool was_started; /* at most once, or the host could reset its state unseen */
    int control_fd;
};

struct caller {
    struct connection connection; /* first, so that it can be freed */
    struct watch greeting;
    char untrusted_line[sizeof(struct sockaddr_un)];
    size_t line_size;
};

static struct library *libraries;
static struct watch listener;

static void receive(struct connection *connection, size_t room) {
    static uint8_t bytes[RECORD_SIZE_LIMIT];
    ssize_t size = recv(connection->peer.fd, bytes, room, 0);
    if (size > 0)
        connection_input(connection, bytes, size);
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        connection_break(connection);
}

static void encode(struct connection *connection, const void *bytes, size_t size) {
    if (bytes)
        backlog_add(&connection->output, bytes, size);
}

static void release(struct connection *connection) {
    free(connection);
}

/* The witness has a call before the library does. So one that the host makes up is on record, even
 * if it takes the library over. */
static const struct peer_kind LIBRARY = {
    .is_witnessed = true, .receive = receive, .encode = encode, .release = release};

/* The words of a measured file, each of which ends with a NUL. */
static char **read_words(const char *soname, const char *name) {
    char path[PATH_MAX];
    struct stat status = {};
    (void)snprintf(path, sizeof path, PROCEDURES_FOLDER "/%s/%s", soname, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    require(fd >= 0 && !fstat(fd, &status));
    char *text = malloc(status.st_size + 1);
    require(text && read(fd, text, status.st_size) == status.st_size);
    close(fd);
    char **words = calloc(argz_count(text, status.st_size) + 1, sizeof *words);
    require(words);
    argz_extract(text, status.st_size, words);
    return words;
}

/* The child of posix_spawn gets a new enclave, with none of the observer's memory. */
static void start(struct library *library) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
        fail("it cannot start a library's server (%s)", strerror(errno));
    char **arguments = library->arguments;
    posix_spawn_file_actions_t actions;
    require(!posix_spawn_file_actions_init(&actions) &&
            !posix_spawn_file_actions_adddup2(&actions, pair[1], STDIN_FILENO));
    int error = posix_spawn(NULL, arguments[0], &actions, NULL, arguments, library->environment);
    if (error)
        fail("it cannot start a library's server (%s)", strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    close(pair[1]);
    library->control_fd = pair[0];
    library->was_started = true;
}

/* Returns a non-blocking socket to a new thread of the library, or -1. Every pair is sealed, and
 * the child notices if the host hands it another end than the one that was sent. */
static int connect_to(struct library *library) {
    if (!library->was_started)
        start(library);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
        return -1;
    alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))] = {};
    struct msghdr letter = {.msg_iov = &(struct iovec){&(char){0}, 1},
                            .msg_iovlen = 1,
                            .msg_control = rights,
                            .msg_controllen = sizeof rights};
    struct cmsghdr *header = (struct cmsghdr *)rights;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &pair[1], sizeof(int));
    /* If the library has ended, the first read says so. */
    TEMP_FAILURE_RETRY(sendmsg(library->control_fd, &letter, MSG_NOSIGNAL));
    close(pair[1]);
    fcntl(pair[0], F_SETFL, O_NONBLOCK);
    return pair[0];
}

static struct library *library_named(const char *untrusted_name) {
    for (struct library *each = libraries; each; each = each->next)
        if (!strcmp(each->soname, untrusted_name))
            return each;
    return NULL;
}

static void on_greeting(struct watch *greeting, uint32_t) {
    struct caller *caller = CONTAINER_OF(greeting, struct caller, greeting);
    char *line = caller->untrusted_line;
    size_t room = sizeof caller->untrusted_line - caller->line_size;
    ssize_t size = recv(greeting->fd, line + caller->line_size, room, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    struct library *library = NULL;
    if (size > 0) {
        char *last = &line[(caller->line_size += size) - 1];
        if (*last != '\n' && (size_t)size < room)
            return;
        *last = '\0';
        library = library_named(line);
    }
    watch_for(greeting, 0);
    int peer_fd = library ? connect_to(library) : -1;
    connection_open(&caller->connection, &LIBRARY, peer_fd);
    if (peer_fd < 0) {
        watch_close(greeting);
        connection_break(&caller->connection);
        return;
    }
    const char *soname = library->soname;
    connection_begin(&caller->connection, TRACE_LIBRARY, soname, strlen(soname), greeting->fd);
}

static void on_listener(struct watch *, uint32_t) {
    int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EMFILE || errno == ENFILE)
            watch_for(&listener, 0);
        return;
    }
    struct caller *caller = calloc(1, sizeof *caller);
    require(caller);
    caller->greeting = (struct watch){.fd = fd, .ready = on_greeting};
    watch_for(&caller->greeting, EPOLLIN);
}

void libraries_tick(void) {
    watch_for(&listener, libraries ? EPOLLIN : 0);
}

void libraries_prepare(int listener_fd) {
    listener = (struct watch){.fd = listener_fd, .ready = on_listener};
    DIR *folder = opendir(PROCEDURES_FOLDER);
    if (!folder)
        return;
    for (const struct dirent *each; (each = readdir(folder));) {
        if (!strcmp(each->d_name, ".") || !strcmp(each->d_name, ".."))
            continue;
        struct library *library = calloc(1, sizeof *library);
        require(library);
        strncpy(library->soname, each->d_name, NAME_MAX);
        library->arguments = read_words(library->soname, "arguments");
        library->environment = read_words(library->soname, "environment");
        library->next = libraries;
        libraries = library;
    }
    closedir(folder);
    libraries_tick();
}
