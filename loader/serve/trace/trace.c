#include "serve/trace/trace.h"

#include <linux/fcntl.h>

#include "base/base.h"
#include "base/sockets.h"
#include "serve/trace/trace_formats.h"
#include "syscall_names.h"

#define SHOWN_BYTES 32
#define SHOWN_STRING 256
#define LINE_LIMIT 4096
#define LAST_ARGUMENT 5
#define MODE_BITS 0177777
#define OCTAL_DIGIT_BITS 3

/* Offsets in socket addresses. */
#define UNIX_PATH 2
#define PORT 2
#define INET_ADDRESS 4
#define INET_ADDRESS_END 8
#define INET6_ADDRESS 8
#define INET6_ADDRESS_END 24

struct line {
    char text[LINE_LIMIT];
    size_t length;
};

[[gnu::format(printf, 2, 3)]] static void append(struct line *line, const char *text, ...) {
    va_list arguments;
    va_start(arguments, text);
    line->length +=
        format_list(line->text + line->length, sizeof line->text - line->length, text, arguments);
    va_end(arguments);
}

static const struct trace_format *find_format(const struct untrusted_thread *thread) {
    static const struct trace_format unknown = {.letters = "xxxxxx:l"};
    for (const struct trace_format *each = trace_formats; each < trace_formats + trace_format_count;
         each++) {
        if (each->number != thread->number)
            continue;
        uint64_t first = each->first == NO_ARGUMENT ? 0 : thread->arguments[each->first];
        if ((first << FIRST_KEY_SHIFT | (thread->arguments[each->last] & each->mask)) == each->key)
            return each;
    }
    return &unknown;
}

static void append_bytes(struct line *line, const uint8_t *bytes, size_t size, size_t limit) {
    append(line, "\"");
    for (size_t i = 0; i < MIN(size, limit); i++) {
        if (bytes[i] == '\n')
            append(line, "\\n");
        else if (bytes[i] == '"' || bytes[i] == '\\')
            append(line, "\\%c", bytes[i]);
        else
            append(line, bytes[i] >= ' ' && bytes[i] <= '~' ? "%c" : "\\x%02x", bytes[i]);
    }
    append(line, size > limit ? "\"..." : "\"");
}

static unsigned read_big_endian_16(const uint8_t *bytes) {
    return bytes[0] << 8 | bytes[1];
}

static void append_address(struct line *line, const uint8_t *address, size_t size) {
    unsigned port = size >= PORT + sizeof(uint16_t) ? read_big_endian_16(address + PORT) : 0;
    if (size >= INET_ADDRESS_END && address[0] == AF_INET) {
        const uint8_t *host = address + INET_ADDRESS;
        append(line, "%u.%u.%u.%u:%u", host[0], host[1], host[2], host[3], port);
    } else if (size >= INET6_ADDRESS_END && address[0] == AF_INET6) {
        for (size_t at = INET6_ADDRESS; at < INET6_ADDRESS_END; at += sizeof(uint16_t))
            append(line, at == INET6_ADDRESS ? "[%x" : ":%x", read_big_endian_16(address + at));
        append(line, "]:%u", port);
    } else if (size > UNIX_PATH && address[0] == AF_UNIX) {
        while (size > UNIX_PATH && !address[size - 1])
            size--;
        append_bytes(line, address + UNIX_PATH, size - UNIX_PATH, SHOWN_STRING);
    } else {
        append_bytes(line, address, size, SHOWN_BYTES);
    }
}

static void append_pointer(struct line *line, const struct untrusted_thread *thread, char letter,
                           unsigned index) {
    uint64_t address = thread->arguments[index];
    uint64_t next = index < LAST_ARGUMENT ? thread->arguments[index + 1] : 0;
    const uint8_t *bytes = (const uint8_t *)address;
    if (address - thread->staging >= STAGING_SIZE)
        append(line, address == 0 ? "NULL" : address < LOWEST_PAGE ? "(bad)" : "0x%lx", address);
    else if (letter == 's' || letter == 'f')
        append_bytes(line, bytes, strlen((const char *)bytes), SHOWN_STRING);
    else if (letter == 'w')
        append_bytes(line, bytes, next, SHOWN_BYTES);
    else if (letter == 'r' && thread->result >= 0)
        append_bytes(line, bytes, MIN((uint64_t)thread->result, next), SHOWN_BYTES);
    else if (letter == 'a')
        append_address(line, bytes, next);
    else if (letter == '2' && thread->result >= 0)
        append(line, "[%d, %d]", ((const int *)bytes)[0], ((const int *)bytes)[1]);
    else
        append(line, "{...}");
}

static void append_mode(struct line *line, uint64_t mode) {
    append(line, "0");
    for (int shift = 5 * OCTAL_DIGIT_BITS; shift >= 0; shift -= OCTAL_DIGIT_BITS)
        if ((mode & MODE_BITS) >> shift)
            append(line, "%lu", (mode >> shift) % (1 << OCTAL_DIGIT_BITS));
}

static void append_argument(struct line *line, const struct untrusted_thread *thread,
                            const struct trace_format *call, unsigned index) {
    uint64_t value = thread->arguments[index];
    char letter = call->letters[index];
    if (letter == '@' && (int)value == AT_FDCWD)
        append(line, "AT_FDCWD");
    else if (letter == '@' || letter == 'd')
        append(line, "%d", (int)value);
    else if (letter == 'l')
        append(line, "%ld", (long)value);
    else if (letter == 'x')
        append(line, value ? "0x%x" : "%x", (unsigned)value);
    else if (letter == 'o')
        append_mode(line, value);
    else if (letter == 'k')
        append(line, "%s", call->variant);
    else
        append_pointer(line, thread, letter, index);
}

static void append_result(struct line *line, long result, char letter) {
    if (result == OCALL_NOT_STARTED || result == OCALL_RESTARTABLE)
        append(line, ") = ? (a signal came)");
    else if (result < 0 && result > -ERRNO_NAME_COUNT)
        append(line, ") = -1 %s", errno_names[-result]);
    else
        append(line, letter == 'x' ? ") = 0x%lx" : ") = %ld", result);
}

static void append_syscall(struct line *line, const struct untrusted_thread *thread) {
    const struct trace_format *call = find_format(thread);
    const char *name = thread->number < SYSCALL_COUNT ? syscall_names[thread->number] : NULL;
    append(line, "%s(", name ? name : "unknown");
    unsigned index = 0;
    for (; call->letters[index] != ':'; index++) {
        append(line, "%s", index ? ", " : "");
        append_argument(line, thread, call, index);
    }
    append_result(line, thread->result, call->letters[index + 1]);
}

static void append_transfer(struct line *line, const struct pipe_transfer *transfer, long result) {
    append(line, "%s(%d, <encrypted>", syscall_names[transfer->number],
           (int)transfer->arguments[0]);
    append_result(line, result, 'd');
}

void trace_ocall(const struct untrusted_thread *thread) {
    const struct pipe_transfer *transfer = (const void *)thread->staging;
    struct line line;
    line.length = 0;
    if (thread->code == OCALL_SYSCALL || thread->code == OCALL_INTERNAL_SYSCALL)
        append_syscall(&line, thread);
    else if (thread->code == OCALL_PIPE_TRANSFER && !transfer->records)
        append_transfer(&line, transfer, thread->result);
    else if (thread->code == OCALL_EXIT)
        append(&line, "exit_group(%d)", (int)thread->arguments[0]);
    else if (thread->code == OCALL_DIE)
        append(&line, "ended by signal %d", (int)thread->arguments[0]);
    else
        return;
    append(&line, "%s", thread->code == OCALL_INTERNAL_SYSCALL ? " (for the runtime)" : "");
    message("[%ld] %s", host_syscall(__NR_gettid), line.text);
}
