
#include "boundary/ocall.h"

static void send_line(enum ocall_code code, const char *pattern, va_list values) {
    char line[EXCHANGE_SIZE];
    size_t length = format_list(line, sizeof line, pattern, values);
    ocall_exchange(code, length, 0, line, length, NULL, 0);
}

void report(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    send_line(OCALL_MESSAGE, pattern, values);
    va_end(values);
}

void abort_enclave(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    ocall_close_enclave();
    send_line(OCALL_ABORT, pattern, values);
    va_end(values);
    __builtin_trap();
}
