/* The measured library and its interface. */
#pragma once
#include "library_server/call.h"

[[noreturn, gnu::format(printf, 1, 2)]] void stop(const char *format, ...);

void library_load(const char *interface_path);

/* Returns the request's command, or its function's index. */
uint32_t begin_answer(struct call *call, struct message *request, struct message *answer);
/* Calls that function, if the request is sound. */
void library_serve(struct call *call, uint32_t index, struct message *request,
                   struct message *answer);
/* Makes the answer a refusal if anything has failed. */
void end_answer(const struct call *call, const struct message *request, struct message *answer);
