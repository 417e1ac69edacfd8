/* Control messages, record by record. Their padding does not cross, and the descriptors in them are
 * shown to the hooks. */
#include "marshal/call.h"
#include "marshal/hooks.h"

#define MOST_RIGHTS 253 /* Linux's SCM_MAX_FD */
enum { LEVEL_SOCKET = 1, TYPE_RIGHTS = 1, TYPE_PIDFD = 4 };

struct control_header {
    uint64_t size; /* with the header, without padding */
    int32_t level, type;
};

static bool is_socket_record(struct control_header header, int type) {
    return header.level == LEVEL_SOCKET && header.type == type;
}

/* Never 0. Fingerprints are secret, so the host cannot find another list with the same digest. */
static uint64_t add_to_digest(uint64_t digest, uint64_t index, uint64_t fingerprint) {
    return (digest + (2 * index + 1) * fingerprint) | 1;
}

static long send_rights(struct call *call, uint64_t untrusted_data, uint64_t data, size_t size) {
    int32_t rights[MOST_RIGHTS + 1];
    size_t count = size / sizeof *rights;
    if (count > MOST_RIGHTS)
        return -EINVAL;
    if (copy_from_program(rights, data, size))
        return -EFAULT;
    long result;
    for (size_t i = 0; i < count && is_hooked(call); i++) {
        uint64_t fingerprint = files_pass_pipe(rights[i], false);
        if (!fingerprint && files_intercept_descriptor(call->number, call->arguments, rights[i],
                                                       USE_TRANSFER, &result))
            return is_error(result) ? result : -EBADF;
        call->rights = add_to_digest(call->rights, call->rights_count++, fingerprint);
    }
    copy_to_untrusted(untrusted_data, rights, size);
    return 0;
}

long send_control(struct call *call, struct message *message) {
    struct control_header header;
    size_t capacity = message->control_capacity;
    for (size_t at = 0; at + sizeof header <= capacity; at += align_up(header.size, 8)) {
        if (copy_from_program(&header, message->control + at, sizeof header))
            return -EFAULT;
        if (header.size < sizeof header || header.size > capacity - at)
            return -EINVAL;
        copy_to_untrusted(message->untrusted_control + at, &header, sizeof header);
        uint64_t untrusted_data = message->untrusted_control + at + sizeof header;
        uint64_t data = message->control + at + sizeof header;
        size_t size = header.size - sizeof header;
        long error = is_socket_record(header, TYPE_RIGHTS)
                         ? send_rights(call, untrusted_data, data, size)
                         : copy_program_to_untrusted(untrusted_data, data, size);
        if (error)
            return error;
    }
    return 0;
}

static long receive_descriptors(const struct call *call, bool may_fail, uint64_t data,
                                uint64_t untrusted_data, size_t size) {
    int32_t descriptors[MOST_RIGHTS];
    require_possible(call, size <= sizeof descriptors && size % sizeof *descriptors == 0,
                     "list of descriptors");
    copy_from_untrusted(descriptors, untrusted_data, size);
    for (size_t i = 0; i < size / sizeof *descriptors; i++)
        if (!may_fail || !is_error(descriptors[i]))
            accept_descriptor(call, descriptors[i]);
    uint64_t digest = 0;
    for (size_t i = 0; i < size / sizeof *descriptors && !may_fail; i++)
        digest = add_to_digest(digest, i, files_pass_pipe(descriptors[i], true));
    if (call->pipe && digest && digest != call->rights)
        abort_enclave("the descriptors that came over a socket pair are not those that were sent");
    return copy_to_program(data, descriptors, size);
}

long receive_control(const struct call *call, const struct message *message, size_t total) {
    struct control_header header;
    for (size_t at = 0; at < total; at += align_up(header.size, 8)) {
        require_possible(call, total - at >= sizeof header, "control message");
        copy_from_untrusted(&header, message->untrusted_control + at, sizeof header);
        require_possible(call, header.size >= sizeof header && header.size <= total - at,
                         "control message");
        uint64_t untrusted_data = message->untrusted_control + at + sizeof header;
        uint64_t data = message->control + at + sizeof header;
        size_t size = header.size - sizeof header;
        bool is_pidfd = is_socket_record(header, TYPE_PIDFD); /* may hold an errno */
        long error = is_pidfd || is_socket_record(header, TYPE_RIGHTS)
                         ? receive_descriptors(call, is_pidfd, data, untrusted_data, size)
                         : copy_untrusted_to_program(data, untrusted_data, size);
        if (error || copy_to_program(message->control + at, &header, sizeof header))
            return -EFAULT;
    }
    return 0;
}
