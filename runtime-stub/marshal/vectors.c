/* iovec. The host sees one piece, so it learns neither the addresses nor the shape. */
#include <linux/mman.h>

#include "boundary/arena.h"
#include "marshal/call.h"

long vector_read(struct vector *vector, uint64_t address, size_t count) {
    vector->pieces = vector->few;
    vector->size = vector->untrusted_data = 0;
    if (count > COUNT_OF(vector->few)) {
        struct piece *pieces = arena_allocate(count * sizeof(struct piece));
        if (!pieces)
            return -ENOMEM;
        vector->pieces = pieces;
    }
    if (count && copy_from_program(vector->pieces, address, count * sizeof(struct piece)))
        return -EFAULT;
    vector->count = count;
    for (struct piece *piece = vector->pieces; piece < vector->pieces + count; piece++) {
        if ((int64_t)piece->size < 0)
            return -EINVAL;
        piece->size = smaller(piece->size, LARGEST_TRANSFER - vector->size);
        vector->size += piece->size;
    }
    return 0;
}

size_t vector_usable_size(const struct vector *vector, int access) {
    size_t total = 0;
    for (size_t i = 0; i < vector->count; i++) {
        struct piece piece = vector->pieces[i];
        size_t usable = program_accessible_size(piece.address, piece.size, access);
        total += usable;
        if (usable < piece.size)
            break;
    }
    return total;
}

void vector_release(struct vector *vector) {
    if (vector->pieces != vector->few)
        arena_free(vector->pieces);
}

size_t vector_copy(const struct vector *vector, size_t offset, uint8_t *bytes, size_t size,
                   bool from_program) {
    size_t done = 0;
    for (const struct piece *piece = vector->pieces; done < size; piece++) {
        size_t skipped = smaller(offset, piece->size),
               part = smaller(size - done, piece->size - skipped);
        uint64_t address = piece->address + skipped, untrusted_part = vector->untrusted_data + done;
        long error = !part                   ? 0
                     : bytes && from_program ? copy_from_program(bytes + done, address, part)
                     : bytes                 ? copy_to_program(address, bytes + done, part)
                     : from_program ? copy_program_to_untrusted(untrusted_part, address, part)
                                    : copy_untrusted_to_program(address, untrusted_part, part);
        if (error)
            break;
        offset -= skipped;
        done += part;
    }
    return done;
}

/* `list` is the address and the number of the program's pieces. */
long gather_vector(struct call *call, unsigned index, struct vector *vector, struct piece list,
                   uint64_t *untrusted_iovec) {
    const struct argument *argument = described(call, index);
    long error = vector_read(vector, list.address, list.size);
    if (error)
        return error;
    size_t usable = vector_usable_size(vector, argument->sends ? PROT_READ : PROT_WRITE);
    if (usable == vector->size || (usable && argument->shortens)) {
        if (argument->sends && usable > CONGESTED_SEND_SIZE && argument->kind != ARGUMENT_MESSAGES)
            usable = large_send_allowance(call, usable);
        vector->size = usable;
        vector->untrusted_data = allocate_like(list.size ? vector->pieces[0].address : 0, usable);
        if (!vector->untrusted_data)
            return -ENOMEM;
        if (argument->sends && !call->pipe && vector_copy(vector, 0, NULL, usable, true) < usable)
            return -EFAULT;
    }
    struct piece whole = {vector->untrusted_data ?: UNMAPPED_ADDRESS, vector->size};
    *untrusted_iovec = staging_push(&whole, sizeof whole);
    return *untrusted_iovec ? 0 : -ENOMEM;
}

long scatter_vector(const struct vector *vector, size_t size) {
    size = smaller(size, vector->size);
    size_t copied = vector->untrusted_data ? vector_copy(vector, 0, NULL, size, false) : 0;
    return copied < size ? -EFAULT : 0;
}

long copy_payload(const struct call *call, size_t offset, uint8_t *bytes, size_t size) {
    bool sends = described(call, 1)->sends;
    size = smaller(size, call->staged[1].capacity - smaller(offset, call->staged[1].capacity));
    if (!call->messages && size)
        return sends ? read_argument(call, 1, offset, bytes, size)
                     : write_argument(call, 1, offset, bytes, size);
    return vector_copy(&call->message.vector, offset, bytes, size, sends) < size ? -EFAULT : 0;
}

long stage_vector(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    uint64_t count = call->sent[argument->related];
    if (count > MOST_PIECES)
        return 0;
    call->messages = &call->message;
    call->message_count = 1;
    struct vector *vector = &call->message.vector;
    long error = gather_vector(call, index, vector, (struct piece){call->arguments[index], count},
                               &call->sent[index]);
    call->sent[argument->related] = count != 0;
    call->staged[index].capacity = vector->size;
    return error;
}

long collect_vector(struct call *call, [[maybe_unused]] unsigned index) {
    return call->messages ? scatter_vector(&call->message.vector, call->result) : 0;
}

void release_vectors(struct call *call) {
    for (size_t i = 0; i < call->message_count; i++)
        vector_release(&call->messages[i].vector);
    if (call->messages != &call->message)
        arena_free(call->messages);
}
