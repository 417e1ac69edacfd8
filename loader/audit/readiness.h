/* poll and select, and what epoll shares with them. The advice names the descriptors that are
 * ready, and replay checks each against the trace or the kernel. */
#pragma once
#include "audit/descriptors.h"

/* Whether only the advice tells when it is ready, and which events it may then give. */
bool is_advised(const struct description *description);
unsigned possible_events(const struct description *description);
/* Replay only. */
void check_events(int fd, uint64_t events);

/* These take a call's argument: a timeout, and the address of a signal mask. */
uint64_t from_milliseconds(uint64_t argument);
void take_mask(struct call *call, uint64_t address);

/* poll and ppoll. */
CALL(poll);
/* select and pselect6. */
CALL(select);
