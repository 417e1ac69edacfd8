/* What each of the server's descriptors is. Each has a real one of the same number in both modes,
 * so the kernel numbers them, and keeps their flags. */
#pragma once
#include "audit/call.h"
#include "audit/trace_reader.h"

#define ADDRESS_CAPACITY 128

enum descriptor_kind {
    CLOSED,
    /* These are real in both modes. */
    FILE_OR_FOLDER,
    INNER,         /* an event counter, a pipe or a socket pair */
    UNUSED_SOCKET, /* neither listening nor connected */
    DEAF_LISTENER, /* one after the first, which gets no client */
    /* Constant: input has ended, and all output is taken. */
    STANDARD_STREAM,
    /* The advice says when these are ready. */
    EPOLL,
    TIMER,
    LISTENER,
    CONNECTION,
};

struct registration {
    struct registration *next;
    uint64_t epoll; /* its `number` */
    int fd;
    uint64_t token; /* the runtime's */
};

/* Shared by the duplicates of a descriptor. */
struct description {
    enum descriptor_kind kind;
    unsigned references;
    bool is_nonblocking;
    struct registration *registrations; /* with epolls */

    struct byte_queue listing; /* of a folder: its entries, from the position on */
    bool is_listed;

    /* A socket, as the server believes it to be. */
    int family, type;
    uint8_t address[ADDRESS_CAPACITY];
    uint32_t address_size;
    uint64_t read_timeout, write_timeout;
    bool has_shut_input, has_shut_output;
    uint64_t number;                  /* of a connection, or of an epoll */
    struct traced_connection *traced; /* in a replay */
};

/* Never NULL: a closed or hidden descriptor gives one of the kind CLOSED. */
struct description *description_of(uint64_t fd);
/* Enters the result of a call that makes a descriptor, unless it is an errno, and returns it. */
long descriptor_add(long fd, enum descriptor_kind kind, bool is_nonblocking);
/* The same, for a duplicate. */
long descriptor_share(long fd, struct description *description);

CALL(close);
CALL(close_range);
CALL(duplicate);
CALL(create_inner);
