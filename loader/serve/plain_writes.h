/* The enclave knows an encrypted directory by its path's text. A link of the host's is another way
 * in, by which a program would store plain text there. This refuses such calls. It guards against
 * accidents only: a hostile host gains nothing, since the program was allowed to write in plain. */
#pragma once
#include "base/base.h"

/* For a call that the enclave sends as a plain one. Returns 0, or an errno after a message. */
long refuse_plain_write(uint64_t number, const uint64_t *arguments);
