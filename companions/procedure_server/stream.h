/* Messages on a blocking stream socket, each after its size in 4 bytes. */
#pragma once
#include "library_shared/message.h"

/* On false the stream is broken or out of step, and of no further use. */
bool stream_send(int socket, const struct message *message);
bool stream_receive(int socket, struct message *message);
