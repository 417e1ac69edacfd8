/* msghdr and mmsghdr: an address, a vector and control messages each. No pointer is read back. */
#include <linux/mman.h>

#include "boundary/arena.h"
#include "marshal/call.h"
#include "policy/network.h"

#define CONTROL_CAPACITY 0x20000 /* Linux's default for net.core.optmem_max */

/* An mmsghdr. A msghdr ends before `length`. */
struct message_header {
    uint64_t name;
    uint32_t name_size, padding_1;
    uint64_t pieces, piece_count;
    uint64_t control, control_size;
    uint32_t flags, padding_2;
    uint32_t length, padding_3;
};

static long stage_name(const struct call *call, bool sends, struct message *message) {
    if (!message->name || (sends && !message->name_capacity))
        return 0;
    if (!sends) {
        message->untrusted_name = staging_allocate(SOCKET_ADDRESS_CAPACITY);
        return message->untrusted_name ? 0 : -ENOMEM;
    }
    uint8_t address[SOCKET_ADDRESS_CAPACITY];
    if (copy_from_program(address, message->name, message->name_capacity))
        return -EFAULT;
    return send_socket_address(call, ADDRESS_CONNECT, address, message->name_capacity,
                               &message->untrusted_name);
}

static long stage_control(struct call *call, bool sends, struct message *message) {
    if (sends && message->control_capacity > CONTROL_CAPACITY)
        return -ENOBUFS;
    if (!sends)
        message->control_capacity = program_accessible_size(
            message->control, smaller(message->control_capacity, CONTROL_CAPACITY), PROT_WRITE);
    if (!message->control_capacity)
        return 0;
    message->untrusted_control = staging_allocate(message->control_capacity);
    if (!message->untrusted_control)
        return -ENOMEM;
    return sends ? send_control(call, message) : 0;
}

static long stage_message(struct call *call, unsigned index, size_t position) {
    const struct argument *argument = described(call, index);
    struct message_header header;
    size_t offset = position * sizeof header;
    if (read_argument(call, index, offset, &header, offsetof(struct message_header, length)))
        return -EFAULT;
    if (header.name && (int32_t)header.name_size < 0)
        return -EINVAL;
    if (header.piece_count > MOST_PIECES)
        return -EMSGSIZE;

    struct message *message = &call->messages[call->message_count++];
    message->name = header.name;
    message->name_capacity = header.name ? smaller(header.name_size, SOCKET_ADDRESS_CAPACITY) : 0;
    message->control = header.control;
    message->control_capacity = header.control_size;
    message->untrusted_name = message->untrusted_control = 0;
    struct message_header sent = {.piece_count = header.piece_count != 0};
    long error = gather_vector(call, index, &message->vector,
                               (struct piece){header.pieces, header.piece_count}, &sent.pieces);
    error = error ?: stage_name(call, argument->sends, message);
    error = error ?: stage_control(call, argument->sends, message);
    if (error)
        return error;
    sent.name = message->untrusted_name;
    sent.name_size = message->name_capacity;
    sent.control = message->untrusted_control;
    sent.control_size = message->control_capacity;
    copy_to_untrusted(call->staged[index].untrusted_address + offset, &sent, sizeof sent);
    return 0;
}

long stage_messages(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    bool is_list = argument->kind == ARGUMENT_MESSAGES;
    if (is_list && call->pipe)
        return refuse_syscall(call->number, ENOSYS);
    size_t count = is_list ? smaller((uint32_t)call->sent[argument->related], MOST_PIECES) : 1;
    call->message_count = 0;
    call->messages = count > 1 ? arena_allocate(count * sizeof(struct message)) : &call->message;
    call->sent[index] = staging_allocate(count * sizeof(struct message_header));
    call->staged[index].untrusted_address = call->sent[index];
    if (!call->messages || !call->sent[index])
        return -ENOMEM;

    /* As in Linux, a bad message is an error only if it comes first. */
    size_t good = 0;
    for (; good < count; good++) {
        long error = stage_message(call, index, good);
        if (error && !good)
            return error;
        if (error)
            break;
    }
    if (is_list)
        call->sent[argument->related] = good;
    call->staged[index].capacity = is_list ? good : call->message.vector.size;
    return 0;
}

#define RETURN_FIELD(field)                                                                        \
    write_argument(call, index, offset + offsetof(struct message_header, field), &answer->field,   \
                   sizeof answer->field)

static long receive_message(const struct call *call, unsigned index, size_t position,
                            const struct message_header *answer) {
    const struct message *message = &call->messages[position];
    size_t offset = position * sizeof *answer;
    require_possible(call, answer->control_size <= message->control_capacity, "control length");
    long error = receive_control(call, message, answer->control_size);
    error = error ?: scatter_vector(&message->vector, answer->length);
    if (message->name) {
        require_possible(call, answer->name_size <= SOCKET_ADDRESS_CAPACITY, "address length");
        error =
            error
                ?: copy_untrusted_to_program(message->name, message->untrusted_name,
                                             smaller(answer->name_size, message->name_capacity));
        error = error ?: RETURN_FIELD(name_size);
    }
    return error ?: RETURN_FIELD(flags) ?: RETURN_FIELD(control_size);
}

long collect_messages(struct call *call, unsigned index) {
    const struct argument *argument = described(call, index);
    bool is_list = argument->kind == ARGUMENT_MESSAGES;
    require_possible(call, !is_list || (size_t)call->result <= call->staged[index].capacity,
                     "count");
    long error = 0;
    for (size_t position = 0; position < (is_list ? (size_t)call->result : 1); position++) {
        struct message_header answer[1];
        size_t offset = position * sizeof answer;
        copy_from_untrusted(answer, call->staged[index].untrusted_address + offset, sizeof answer);
        if (is_list) {
            check_count(call, answer->length, call->messages[position].vector.size);
            error |= RETURN_FIELD(length);
        } else {
            answer->length = call->result;
        }
        if (!argument->sends)
            error |= receive_message(call, index, position, answer);
    }
    return error ? -EFAULT : 0;
}
