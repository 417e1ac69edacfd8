/* The advice never gives an event's `data`. The runtime drops events that were not asked for, that
 * come twice in a batch, or that follow a one-shot one. */
#pragma once
#include "audit/call.h"

CALL(epoll_create);
CALL(epoll_control);
CALL(epoll_wait);
