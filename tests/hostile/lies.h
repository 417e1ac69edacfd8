/* A host that runs no call, and makes up answers from the table. */
#pragma once
#include "dice.h"

struct request {
    uint64_t number;
    const uint64_t *arguments;
    uint8_t *staging;
    size_t staging_used;
};

/* NULL, or what the enclave let out that it should not have. */
const char *find_leak(const struct request *request);

/* Writes an answer into the staging area, and returns the result. */
long tell_lie(const struct request *request, struct dice *dice);

/* Changes a few words of the staging area. */
void scribble(const struct request *request, struct dice *dice);
