/* Formatting, and the loader's messages on stderr. */
#include "base/base.h"

#define STANDARD_ERROR 2
#define MESSAGE_CAPACITY 5120 /* a path and a sentence */

struct output {
    char *buffer;
    size_t capacity, length;
};

static void put(struct output *output, char character) {
    if (output->length + 1 < output->capacity)
        output->buffer[output->length++] = character;
}

static void put_text(struct output *output, const char *text, size_t limit) {
    for (size_t i = 0; i < limit && text[i]; i++)
        put(output, text[i]);
}

static void put_number(struct output *output, uint64_t number, unsigned base, size_t width) {
    char digits[sizeof "18446744073709551615" - 1];
    size_t count = 0;
    do {
        digits[count++] = "0123456789abcdef"[number % base];
        number /= base;
    } while (number);
    for (; width > count; width--)
        put(output, '0');
    while (count)
        put(output, digits[--count]);
}

size_t format_list(char *buffer, size_t capacity, const char *text, va_list arguments) {
    struct output output = {buffer, capacity, 0};
    for (; *text; text++) {
        if (*text != '%') {
            put(&output, *text);
            continue;
        }
        size_t width = 0;
        size_t limit = SIZE_MAX;
        bool wide = false;
        for (text++; *text >= '0' && *text <= '9'; text++)
            width = width * 10 + (*text - '0');
        if (starts_with(text, ".*")) {
            limit = va_arg(arguments, int);
            text += 2;
        }
        for (; *text == 'l' || *text == 'z'; text++)
            wide = true;

        if (*text == 's') {
            put_text(&output, va_arg(arguments, const char *), limit);
        } else if (*text == 'c') {
            put(&output, (char)va_arg(arguments, int));
        } else if (*text == 'd') {
            long number = wide ? va_arg(arguments, long) : va_arg(arguments, int);
            if (number < 0)
                put(&output, '-');
            put_number(&output, number < 0 ? -(uint64_t)number : (uint64_t)number, 10, width);
        } else if (*text == 'u' || *text == 'x') {
            uint64_t number = wide ? va_arg(arguments, uint64_t) : va_arg(arguments, unsigned);
            put_number(&output, number, *text == 'x' ? 16 : 10, width);
        } else {
            put(&output, '%');
        }
    }
    if (capacity)
        buffer[output.length] = '\0';
    return output.length;
}

size_t format(char *buffer, size_t capacity, const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    size_t length = format_list(buffer, capacity, text, arguments);
    va_end(arguments);
    return length;
}

bool (*message_diverter)(const char *line, size_t size);

void message_write(const char *line, size_t size) {
    while (host_syscall(__NR_write, STANDARD_ERROR, line, size) == -EINTR) {
    }
}

static void print_line(const char *text, va_list arguments) {
    char line[MESSAGE_CAPACITY];
    size_t length = format(line, sizeof line, "sgxrewrite: ");
    length += format_list(line + length, sizeof line - length, text, arguments);
    line[length++] = '\n';
    if (!message_diverter || !message_diverter(line, length))
        message_write(line, length);
}

void message(const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    print_line(text, arguments);
    va_end(arguments);
}

void fail(const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    print_line(text, arguments);
    va_end(arguments);
    for (;;)
        host_syscall(__NR_exit_group, LOADER_FAILURE_STATUS);
}

const char *error_text(long error) {
    static const char *const texts[] = {
        [EPERM] = "operation not permitted",
        [ENOENT] = "no such file or directory",
        [ESRCH] = "no such process",
        [EINTR] = "interrupted",
        [EIO] = "input/output error",
        [ENXIO] = "no such device or address",
        [E2BIG] = "argument list too long",
        [ENOEXEC] = "not an executable",
        [EBADF] = "bad file descriptor",
        [EAGAIN] = "resource temporarily unavailable",
        [ENOMEM] = "out of memory",
        [EACCES] = "permission denied",
        [EFAULT] = "bad address",
        [EBUSY] = "device or resource busy",
        [EEXIST] = "already exists",
        [ENODEV] = "no such device",
        [ENOTDIR] = "not a directory",
        [EISDIR] = "is a directory",
        [EINVAL] = "invalid argument",
        [ENFILE] = "too many open files in the system",
        [EMFILE] = "too many open files",
        [ENOTTY] = "request unknown to the driver",
        [EFBIG] = "file too large",
        [ENOSPC] = "no space left on device",
        [EROFS] = "read-only file system",
        [EPIPE] = "broken pipe",
        [ENAMETOOLONG] = "file name too long",
        [ENOSYS] = "not implemented by this kernel",
        [ELOOP] = "too many levels of symbolic links",
        [ECONNRESET] = "connection reset",
        [ETIMEDOUT] = "timed out",
        [ECONNREFUSED] = "connection refused",
    };
    static char unnamed[32];
    if (error < 0 && (size_t)-error < COUNT_OF(texts) && texts[-error])
        return texts[-error];
    format(unnamed, sizeof unnamed, "error %ld", -error);
    return unnamed;
}
