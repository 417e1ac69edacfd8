/* Signals from outside. They reach the server only through the advice, between two turns. */
#pragma once

/* Writes or reads an ADVICE_SIGNAL for each that has arrived, and makes it pending. */
void exchange_arrivals(void);
