/* Signals from outside. The recorder blocks them except while a thread waits in the kernel, and
 * they reach the server only through the advice, between two turns. */
#pragma once
#include <asm/signal.h>

/* Only ends a wait. Linux never sends it by itself. */
#define ROUSING_SIGNAL SIGSTKFLT

void arrivals_start(void);
/* Recording only: whether there is one. For a server that is too busy to wait. */
bool look_for_arrivals(void);
/* Writes or reads an ADVICE_SIGNAL for each that has arrived, and makes it pending. */
void exchange_arrivals(void);
