/* What the marshaller asks before a call leaves. A hook that returns true has answered the call,
 * in *result. */
#pragma once
#include "syscalls/subjects.h"

bool files_intercept_descriptor(uint64_t number, const uint64_t arguments[6], int fd,
                                enum descriptor_use use, long *result);

bool files_intercept_paths(uint64_t number, const uint64_t arguments[6], struct path_subject *paths,
                           size_t count, long *result);

/* Returns 0 or an errno. */
long files_check_address(int fd, enum address_use use, void *address, size_t size);

/* Ends the enclave if the host calls a descriptor new that is known to be open. */
void files_note_new_descriptor(int fd);
