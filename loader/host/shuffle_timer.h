/* The loader's part in an image that shuffles. The enclave looks at its clock whenever it is about
 * to resume the program, so the loader only has to interrupt threads that stay inside. No such
 * interrupt may cut a system call short, since the program would have seen no signal. */
#pragma once
#include "host/thread.h"

/* For the calling thread. They do nothing in another image. */
void shuffle_timer_start(struct host_thread *thread);
void shuffle_timer_stop(struct host_thread *thread);

/* As interrupt_thread, but leaves a thread alone that is outside. */
long interrupt_thread_inside(struct host_thread *thread);
/* After each exit: waits until such an interrupt that is on its way has come. */
void settle_interrupts(struct host_thread *thread);
