/* Keeps a descriptor's number from changing its meaning under a call. This matters only in an image
 * with stored files or sealed pipes, where the wrong file would be damaged, or be given unprotected
 * content. */
#pragma once
#include "files/descriptors.h"

bool descriptors_are_guarded(void);

/* While this is held, the descriptors are *pinned*: no dup happens and no descriptor of a stored
 * file is closed. */
extern struct lock descriptor_pin;

/* Sends a call that changes the content of the host's descriptor `fd`. Gives OCALL_NOT_STARTED if
 * that is being replaced. `options` are those of forward_syscall_with. */
long write_to_host(int fd, uint64_t number, const uint64_t arguments[6], unsigned options);

/* Returns once no such call is under way on `fd`; none starts until they resume. Hold no lock. */
void host_writes_suspend(int fd);
void host_writes_resume(void);
