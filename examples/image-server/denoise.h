#pragma once
#include <stddef.h>

/* Removes noise from a grey picture. `strength` is about the noise's standard deviation. */
void denoise(const unsigned char *noisy, unsigned char *clean, size_t width, size_t height,
             int strength);
