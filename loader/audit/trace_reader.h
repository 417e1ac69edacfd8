/* The trace in a replay: records that Python has checked, pulled in as the server needs them.
 *
 * A record of output is passed only if the server has already made that output. So the server can
 * read an input only after it has made all that the observer saw before that input. */
#pragma once
#include "base/base.h"

/* At the end of the advice: pulls in the rest. Returns true as soon as `advice_has_grown`. */
bool trace_drain(bool (*advice_has_grown)(void));
