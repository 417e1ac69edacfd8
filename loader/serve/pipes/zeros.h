/* The kernel's side of a sealed pipe, which holds a zero for each byte that waits in the queue. */
#pragma once
#include "serve/pipes/request.h"

#define MOST_ZEROS 0x400000 /* in one call */

/* Writes or reads up to `size` of them, and never waits. `flags` are added to the request's. For a
 * socket, `message` has the address and the control data, and gets the kernel's answer. */
long move_zeros(const struct pipe_request *request, size_t size, struct socket_message *message,
                unsigned flags);

/* Those of the events, and of POLLERR and POLLHUP, that hold now. */
unsigned events_now(int fd, short events);
