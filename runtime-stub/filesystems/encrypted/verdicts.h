/* Why a file cannot be read. Each travels as an errno that files do not give, until `explain`. */
#pragma once
#include "base/base.h"

#define NO_KEY_YET (-ENOKEY)
#define WRONG_KEY (-EKEYREJECTED)
#define WRONG_KEY_OR_DAMAGED (-EKEYREVOKED)
#define NEWER_KEY (-EKEYEXPIRED)
#define NEWER_FORMAT (-EPROTONOSUPPORT)
#define NOT_ENCRYPTED (-EMEDIUMTYPE)
#define MISPLACED (-EREMCHG)
#define DAMAGED (-EBADMSG)

bool is_verdict(long result);

/* Reports a verdict, and returns the errno for the program. Any other result is only returned. */
long explain(const char *path, long result);
