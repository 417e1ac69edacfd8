/* The options of the server's sockets. Only the timeouts do anything, and the rest are constant. */
#pragma once
#include "audit/call.h"

CALL(set_option);
CALL(get_option);
