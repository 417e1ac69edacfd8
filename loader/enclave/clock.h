/* Reads the host's clocks together with the TSC, so that the enclave can tell the time itself. */
#pragma once
#include "abi/boundary.h"

void sample_clock(struct clock_sample *sample);
/* With the first sample of a process. */
void start_clock_line(const struct clock_sample *sample);
/* The TSC's rate is measured between two samples. It is used for no longer than they lay apart, so
 * the error stays near that of one sample, far below what a timeout or a file's time can show. */
void renew_clock_line(struct clock_line *line, const struct clock_sample *sample);
