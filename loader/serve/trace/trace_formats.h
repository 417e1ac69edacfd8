/* How to print each call. syscall-table/ generates the data. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Some calls have variants, such as the requests of ioctl. A variant's key is made of one or two
 * arguments: the first, shifted, and the masked bits of the last. */
#define FIRST_KEY_SHIFT 32
#define NO_ARGUMENT 0xff

/* One letter for each argument, then a colon and a letter for the result:
 *   d int    l long    x hexadecimal    o mode    @ directory    k the name of the variant
 *   f path    s string
 *   w bytes, as many as the next argument says    r bytes, as many as the result says
 *   a socket address, as long as the next argument says    2 two descriptors    p any other pointer
 */
struct trace_format {
    uint16_t number;
    uint8_t first, last; /* the arguments that make the key; `first` may be NO_ARGUMENT */
    uint32_t mask;       /* 0 where the format is for every key */
    uint64_t key;
    char letters[9];
    char variant[47];
};

/* Ascending by number, with a call's variants before its general format. */
extern const struct trace_format trace_formats[];
extern const size_t trace_format_count;

#define ERRNO_NAME_COUNT 134
extern const char errno_names[ERRNO_NAME_COUNT][16];
