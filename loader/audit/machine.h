/* What the server asks about its process and the machine. All text is constant, and the advice
 * gives only numbers. */
#pragma once
#include <linux/resource.h>

#include "audit/call.h"

/* The server's limits are kept here, and the host's stay as they are. */
extern struct rlimit64 server_limits[RLIM_NLIMITS];

/* Only the recorder makes the call. The advice has its result and what it wrote. */
CALL(from_advice);
CALL(limit);
CALL(uname);
CALL(prctl);
CALL(own_process);
CALL(timer_create);
