/* Reads and writes on a sealed pipe. Each record names the one before it, and a cursor only moves
 * forwards, so the host can cut a stream short but cannot change or rearrange it. */
#include "boundary/locking.h"
#include "cpu/cpu.h"
#include "marshal/call.h"
#include "marshal/hooks.h"

enum { TYPE_PIPE = 0, TYPE_STREAM = 1, PEEK_FLAG = 0x2, ATOMIC_WRITE_SIZE = 4096 };

struct progress {
    struct call *call;
    bool writes, is_datagram, peeks;
    size_t done; /* for a datagram, with the bytes that did not fit */
    struct pipe_transfer transfer;
};

static void cross_boundary(struct progress *progress, void *bytes, size_t size) {
    require_untrusted_range(progress->transfer.records, align_up(size, 8));
    if (progress->writes)
        copy_to_untrusted(progress->transfer.records, bytes, size);
    else
        copy_from_untrusted(bytes, progress->transfer.records, size);
    progress->transfer.records += align_up(size, 8);
}

/* Writes or reads one record, and moves the cursor. Returns how many bytes are still to go. */
static long move_record(struct progress *progress, size_t left) {
    struct call *call = progress->call;
    struct pipe_cursor *cursor = &progress->transfer.cursor;
    struct pipe_record record = {.position = cursor->position, cursor->link, left};
    if (progress->writes)
        random_fill(record.nonce, sizeof record.nonce);
    else
        cross_boundary(progress, &record, sizeof record);
    struct cipher_context context = {call->pipe->keys[progress->writes][RECORD_KEY], record.nonce,
                                     &record, offsetof(struct pipe_record, tag)};

    uint8_t bytes[PIPE_RECORD_SIZE];
    size_t size = smaller(record.left, sizeof bytes), used = cursor->position % PIPE_RECORD_SIZE;
    size_t count = progress->is_datagram ? size : smaller(left, size - used);
    if (progress->writes) {
        if (copy_payload(call, progress->done, bytes, size))
            return -EFAULT;
        record.rights = progress->done ? 0 : call->rights;
        aead_encrypt(&context, bytes, bytes, size, (uint8_t *)record.tag);
        cross_boundary(progress, &record, sizeof record);
        cross_boundary(progress, bytes, size);
    } else {
        cross_boundary(progress, bytes, size);
        if (!aead_decrypt(&context, bytes, bytes, size, (uint8_t *)record.tag) ||
            record.position != cursor->position - used ||
            (used ? record.nonce[0] : record.link) != cursor->link)
            abort_enclave("the host changed, moved or replayed the bytes of a pipe or socket pair");
        speculation_barrier();
        if (copy_payload(call, progress->done, bytes + used, count))
            return -EFAULT;
        call->rights = used || !record.rights ? call->rights : record.rights;
    }
    cursor->position = record.position + (used + count < size ? used + count : PIPE_RECORD_SIZE);
    cursor->link = record.nonce[0];
    progress->done += count;
    return (long)((progress->is_datagram ? record.left : left) - count);
}

/* Only another process that has this end can have moved the cursor further. */
static long move_piece(struct progress *progress, long left) {
    struct pipe_end *end = progress->call->pipe;
    struct pipe_cursor *shared = &progress->transfer.cursor, *own = &end->cursors[progress->writes];
    const uint8_t *key = end->keys[progress->writes][progress->writes ? WRITERS_KEY : READERS_KEY];
    uint8_t tag[AES_TAG_SIZE];
    aes_cmac(tag, key, shared, offsetof(struct pipe_cursor, tag));
    SCOPED_LOCK(&end->lock);
    if (shared->position <= own->position)
        *shared = *own;
    else if (!secrets_equal(tag, shared->tag, sizeof tag))
        abort_enclave("the host gave a false position in a pipe or socket pair");
    while ((left = move_record(progress, left)) > 0) {
    }
    if (left < 0 || progress->peeks)
        return left; /* with a tag on this cursor, the host could skip the bytes */
    aes_cmac((uint8_t *)shared->tag, key, shared, offsetof(struct pipe_cursor, tag));
    *own = *shared;
    return 0;
}

long transfer_through_pipe(struct call *call) {
    unsigned flags_index = call->signature->truncation_flags;
    uint64_t flags = flags_index == NO_ARGUMENT ? 0 : call->sent[flags_index];
    uint64_t type = call->pipe->name.type, capacity = call->staged[1].capacity, done = 0;
    struct progress progress = {call, described(call, 1)->sends, type > TYPE_STREAM,
                                flags & PEEK_FLAG, .transfer.number = call->number};
    struct pipe_transfer *transfer = &progress.transfer;
    memcpy(transfer->arguments, call->sent, sizeof call->sent);
    bool is_whole = type == TYPE_PIPE ? capacity <= ATOMIC_WRITE_SIZE : progress.is_datagram;
    long size, error = 0;
    for (bool may_go_on = true;; may_go_on = !error && !is_whole && !progress.peeks) {
        size = ocall_exchange(OCALL_PIPE_TRANSFER, error, 0, transfer, sizeof *transfer, transfer,
                              sizeof *transfer);
        if (size < 0 || !transfer->records)
            break;
        require_possible(call, may_go_on && (size_t)size <= capacity - done, "piece");
        error = move_piece(&progress, is_whole && progress.writes ? (long)capacity : size);
        done = error ? done : progress.done;
    }
    call->staged[1].capacity = call->message.vector.size = 0; /* no byte is left to collect */
    done = flags & TRUNCATION_FLAG ? done : smaller(done, capacity);
    return (long)done ?: error ?: size < 0 ? size : 0;
}
