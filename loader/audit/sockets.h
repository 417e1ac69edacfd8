/* The server's sockets. Each is really a Unix stream socket, which only the recorder connects, and
 * only to the observer. Addresses are made up here. */
#pragma once
#include "audit/descriptors.h"

#define SOCKET_BUFFER_SIZE 212992 /* Linux's default */

static inline bool is_socket(const struct description *description) {
    return description->family;
}

/* For what is none: a socket pair is real, and anything else gets the kernel's error. */
long run_on_other(const struct call *call);

CALL(socket);
CALL(bind);
CALL(listen);
CALL(accept);
CALL(connect);
CALL(shutdown);
CALL(socket_name);
