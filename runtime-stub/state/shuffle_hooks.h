/* Where the runtime calls shuffle/. Only an image that shuffles has that folder: in the runtime of
 * any other, each of these is nothing at all. */
#pragma once
#include "state/thread.h"

struct mapping;
struct object;

#ifdef SHUFFLING
#define SHUFFLE_HOOK(call) (call)
#else
#define SHUFFLE_HOOK(call) ({ false; })
#endif

/* These need the address space's lock. */
uint64_t shuffle_room_behind(const struct mapping *wanted);
void shuffle_note_change(uint64_t start, uint64_t end); /* of what is mapped, or of its rights */
void shuffle_add_object(const struct object *object, uint64_t plan_offset);
void shuffle_remove_object(const struct object *object);
void shuffle_edit_pages(const struct mapping *mapping, uint64_t start, uint64_t end,
                        uint8_t *bytes);
bool shuffle_forbids_writing(const struct mapping *mapping, uint64_t start, uint64_t end);

/* Counts a system call. True if it was one of abi/shuffle.h's hooks instead. */
bool shuffle_takes_call(const struct context *context);
void shuffle_if_due(void);

/* In the runtime a thread's RIP is an original address, so that a shuffle cannot outdate it. Call
 * the first before any lock or OCALL. The interpreter must stop at code that moves. */
void shuffle_leave_copy(struct thread *thread);
bool shuffle_ends_stretch(struct thread *thread, bool follows_site);
void shuffle_enter_copy(struct thread *thread);
