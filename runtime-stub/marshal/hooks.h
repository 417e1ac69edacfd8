/* What the marshaller needs from the layers above it. */
#pragma once
#include "marshal/subjects.h"

/* files/ sees each descriptor and path before a call leaves. A hook that returns true has answered
 * the call, in *result. */
bool files_intercept_descriptor(uint64_t number, const uint64_t arguments[6], int fd,
                                enum descriptor_use use, long *result);
bool files_intercept_paths(uint64_t number, const uint64_t arguments[6], struct path_subject *paths,
                           size_t count, long *result);

/* Ends the enclave if the descriptor cannot be the first free one from `lowest` on. */
void files_note_new_descriptor(int fd, int lowest, bool may_close_on_exec);

/* memory/ is asked where the page map lacks a page of a buffer. Returns how many of the bytes allow
 * the access, and commits their pages if asked. It takes the address space's lock. */
size_t memory_reach_range(uint64_t address, size_t size, int access, bool commit);
