/* Flat buffers: a structure, or an array with its count in another argument. */
#include <linux/mman.h>

#include "marshal/call.h"

static size_t size_of(const struct argument *argument, uint64_t count) {
    return argument->header_size + count * argument->element_size;
}

static size_t usable_size(const struct call *call, unsigned index, size_t size) {
    const struct argument *argument = described(call, index);
    if (points_to_runtime(call, index))
        return call->arguments[index] ? size : 0;
    bool must_write = argument->returns && !argument->best_effort;
    return program_accessible_size(call->arguments[index], size,
                                   must_write ? PROT_WRITE : PROT_READ);
}

/* A socklen_t is read once; the host gets it cut to the most that any answer can need. */
static int64_t stage_length_word(struct call *call, const struct argument *argument) {
    int32_t length;
    if (!call->arguments[argument->related] ||
        read_argument(call, argument->related, 0, &length, sizeof length))
        return -1;
    if (length > 0)
        length = (int32_t)smaller(length, argument->limit);
    call->sent[argument->related] = staging_push(&length, sizeof length);
    call->staged[argument->related].untrusted_address = call->sent[argument->related];
    return length;
}

/* Negative if the program's count is one that the kernel will refuse. */
static int64_t requested_count(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    uint32_t own_size;
    switch (argument->extent) {
    case EXTENT_ARGUMENT:
        return (int64_t)call->sent[argument->related];
    case EXTENT_BITS: /* the NUMA calls count one bit too many */
        return (int64_t)((call->sent[argument->related] + 62) / 64);
    case EXTENT_LENGTH_WORD:
        return stage_length_word(call, argument);
    case EXTENT_FIRST_FIELD:
        if (!call->arguments[index] || read_argument(call, index, 0, &own_size, sizeof own_size))
            return -1;
        return (int64_t)larger(own_size > argument->limit ? 0 : own_size, argument->minimum);
    default:
        return 1;
    }
}

static long send_elements(const struct call *call, unsigned index, size_t size) {
    const struct argument *argument = described(call, index);
    uint64_t untrusted_address = call->staged[index].untrusted_address;
    if (argument->sent) {
        for (size_t offset = 0; offset < size; offset += argument->element_size)
            if (send_spans(call, index, offset, argument->element_size))
                return -EFAULT;
        return 0;
    }
    if (!points_to_runtime(call, index))
        return copy_program_to_untrusted(untrusted_address, call->arguments[index], size);
    copy_to_untrusted(untrusted_address, (const void *)call->arguments[index], size);
    return 0;
}

/* The staging area is reused. Without this, bytes that the kernel leaves unwritten would reach the
 * program with an earlier call's content. */
static void clear_untrusted(uint64_t untrusted_address, size_t size) {
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t))
        write_untrusted((uint64_t *)(untrusted_address + offset), 0);
}

static long pass_staged_buffer(struct call *call, unsigned index, size_t size) {
    uint64_t untrusted_address = call->sent[index] = call->arguments[index];
    require_untrusted_range(align_down(untrusted_address, 8), untrusted_address % 8 + size);
    return 0;
}

/* A buffer that cannot be staged stays UNMAPPED_ADDRESS, and the kernel names the error. */
long stage_buffer(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    struct staged *staged = &call->staged[index];
    int64_t requested = requested_count(call, index);
    if (requested < 0 && !argument->header_size)
        return 0;
    requested = requested < 0 ? 0 : requested; /* the kernel reads a header before it objects */
    staged->capacity = requested;
    if (call->options & FORWARD_STAGED_BUFFERS)
        return pass_staged_buffer(call, index, size_of(argument, requested));
    if (!call->arguments[index] || (requested > argument->limit && !argument->shortens))
        return 0;

    size_t size = size_of(argument, smaller(requested, argument->limit));
    size_t usable = usable_size(call, index, size);
    if (usable < size && (!argument->shortens || usable < size_of(argument, 1)))
        return 0;
    if (argument->sends && usable > CONGESTED_SEND_SIZE)
        usable = large_send_allowance(call, usable);
    if (usable < size_of(argument, smaller(requested, LARGEST_INT))) {
        staged->capacity = (usable - argument->header_size) / argument->element_size;
        call->sent[argument->related] = staged->capacity;
        size = size_of(argument, staged->capacity);
    }

    staged->untrusted_address = allocate_like(call->arguments[index], size);
    if (!staged->untrusted_address)
        return -ENOMEM;
    call->sent[index] = staged->untrusted_address;
    if (argument->sends)
        return call->pipe ? 0 : send_elements(call, index, size);
    if (argument->filled == FILLED_ALL)
        clear_untrusted(staged->untrusted_address, size);
    return 0;
}

/* Returns the host's length, or -EFAULT. The length may exceed the room where Linux reports the
 * full size of an answer that it has cut short. */
static int64_t collect_length_word(const struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    uint64_t untrusted_word = call->staged[argument->related].untrusted_address;
    bool is_address = argument->content == CONTENT_SOCKET_ADDRESS;
    if (!untrusted_word || (is_address && !call->arguments[index]) ||
        (is_error(call->result) && call->result != -ERANGE))
        return 0;
    uint32_t length = (uint32_t)read_untrusted((const void *)untrusted_word);
    bool may_exceed = is_address || argument->content == CONTENT_SIZED || call->result == -ERANGE;
    require_possible(call, length <= (may_exceed ? argument->limit : call->staged[index].capacity),
                     "length");
    if (write_argument(call, argument->related, 0, &length, sizeof length))
        return -EFAULT;
    return is_error(call->result) ? 0 : length;
}

static long return_elements(const struct call *call, unsigned index, size_t size) {
    const struct argument *argument = described(call, index);
    uint64_t untrusted_address = call->staged[index].untrusted_address;
    if (argument->content >= CONTENT_DESCRIPTORS)
        return collect_checked(call, index, size);
    if (argument->returned) {
        uint8_t element[LARGEST_STRUCTURE];
        for (size_t offset = 0; offset < size; offset += argument->element_size) {
            copy_from_untrusted(element, untrusted_address + offset, argument->element_size);
            if (return_spans(call, index, offset, element, argument->element_size))
                return -EFAULT;
        }
        return 0;
    }
    if (!points_to_runtime(call, index))
        return copy_untrusted_to_program(call->arguments[index], untrusted_address, size);
    copy_from_untrusted((void *)call->arguments[index], untrusted_address, size);
    return 0;
}

static long return_text(const struct call *call, unsigned index) {
    char text[LARGEST_STRUCTURE];
    size_t size = described(call, index)->element_size;
    copy_from_untrusted(text, call->staged[index].untrusted_address, size);
    text[size - 1] = '\0';
    return write_argument(call, index, 0, text, strlen(text) + 1);
}

long collect_buffer(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    const struct staged *staged = &call->staged[index];
    int64_t count = (int64_t)staged->capacity;
    if (argument->filled == FILLED_RESULT)
        count = call->result;
    else if (argument->filled == FILLED_LENGTH_WORD)
        count = collect_length_word(call, index);
    else if (!call->arguments[index])
        return 0;
    else if (argument->filled == FILLED_TEXT && staged->untrusted_address)
        return return_text(call, index);
    if (count < 0)
        return count;
    size_t size = size_of(argument, smaller(count, staged->capacity));
    if (!size)
        return 0;
    return staged->untrusted_address ? return_elements(call, index, size) : -EFAULT;
}
