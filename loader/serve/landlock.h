/* The loader runs under the program's Landlock rules, and must go on working there. */
#pragma once
#include "base/base.h"

long guard_landlock(long number, const uint64_t *arguments);
