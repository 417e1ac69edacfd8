/* Saying what was refused, and which line of the manifest would allow it. */
#pragma once
#include "base/base.h"

struct refusal {
    const char *kind;   /* for the learning log */
    const char *action; /* "refused ACTION SUBJECT" */
    const char *table, *key;
};

/* The subject goes in the key's list; NULL means that the key is a switch. Returns true, and logs
 * in place of reporting, if the image is learning. */
bool refuse(const struct refusal *refusal, const char *subject);

/* As `refuse`, with a remedy that is a printf pattern for the subject. */
bool refuse_with_remedy(const struct refusal *refusal, const char *subject, const char *remedy);
