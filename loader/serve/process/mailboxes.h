/* Carries the notes that go with signals between the processes of one family, which are all that
 * descend from one start. abi/boundary.h says what the enclave expects of each call. */
#pragma once
#include "host/thread.h"

/* At the first start, which makes the family's memory, and in a loader that inherits it. */
void mailboxes_create(void);
bool mailboxes_map(void);

/* For each new process, before its enclave runs. */
void mailbox_claim(struct host_process *process);
/* After the family's descriptor has moved, since closing the old one gives up the claim. */
void mailbox_keep(const struct host_process *process);

/* Whether that process has a mailbox. */
bool family_has_process(int pid);

/* The kernel does not know of an exec in place, so the family keeps that. */
void family_note_exec(const struct host_process *process);
bool family_saw_exec_by(int pid);

long note_ticket(void);
long note_post(const struct signal_note *note);
/* With the result of the call that follows a post. A signal that was refused leaves no note. */
void note_settle(struct host_thread *thread, long result);
long note_take(struct host_process *process, struct signal_note *note);
