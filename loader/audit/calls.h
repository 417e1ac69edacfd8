/* The table that says how each system call is recorded and replayed. */
#pragma once
#include "audit/call.h"

long serve_call(struct call *call);
