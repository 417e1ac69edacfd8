/* The bytes of clients and split libraries. The advice gives only how many move at a time. In a
 * replay, input comes from the trace, and output is kept until the trace is pulled past it. */
#pragma once
#include "audit/descriptors.h"
#include "audit/transfer.h"

long move_on_connection(struct call *call, struct transfer *transfer);
/* FIONREAD. */
int waiting_input(int fd);
/* Replay only: the trace must bear out these events of poll's. */
void check_connection_events(const struct description *connection, unsigned events);
