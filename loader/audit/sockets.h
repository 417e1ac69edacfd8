/* The server's sockets. Each is really a Unix stream socket, which only the recorder connects, and
 * only to the observer. Addresses and options are made up here. */
#pragma once
#include "audit/call.h"

CALL(socket);
CALL(bind);
CALL(listen);
CALL(accept);
CALL(connect);
CALL(shutdown);
CALL(socket_name);
CALL(set_option);
CALL(get_option);
