/* The names that an encrypted directory keeps for itself. */
#pragma once
#include "base/base.h"

/* Removes them from a directory that has no others, so that it can be removed. True if it did. */
bool clear_own_names(int folder);
