#pragma once

/* Fills every byte and register that the host has no need of. */
#define MARKER 0xa5
#define MARKER_WORD (MARKER * 0x0101010101010101ULL)

/* A program and the lying loader meet at an lseek on this descriptor. */
#define MEETING_DESCRIPTOR 777777
