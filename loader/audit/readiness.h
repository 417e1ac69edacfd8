/* poll, select and epoll. The advice names the descriptors that are ready, and replay checks each
 * against the trace or the kernel. It never gives an event's `data`. */
#pragma once
#include "audit/call.h"

/* poll and ppoll. */
CALL(poll);
/* select and pselect6. */
CALL(select);
CALL(epoll_create);
CALL(epoll_control);
CALL(epoll_wait);
