/* The runtime's heap. A fork child gets it byte for byte, so what it inherits belongs here, and
 * host addresses, which it does not inherit, do not. */
#pragma once
#include "base/base.h"

/* Zeroed and 16-aligned, or NULL when memory has run out. */
void *arena_allocate(size_t size);
void arena_free(void *block);
char *arena_copy_string(const char *text);
