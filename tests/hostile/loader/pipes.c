/* Attacks on sealed pipes. The liar keeps each piece that is written, and lies at the piece number
 * LIAR_AT of those that a process moves after a meeting. */
#include <linux/mman.h>

#include "base/sockets.h"
#include "liar.h"

#define MOST_PIECES 16
#define SHORT_PIECE_WORDS (sizeof(struct pipe_record) / sizeof(uint64_t) + 1)

/* Shared with fork children. */
static struct memory {
    uint64_t piece_count, cursor_count;
    uint64_t pieces[MOST_PIECES][SHORT_PIECE_WORDS];
    struct pipe_cursor cursors[MOST_PIECES]; /* each that the enclave has given back */
} *memory;

static uint64_t *forgery(void) {
    static uint64_t words[2 * PIPE_RECORD_SIZE];
    return words;
}

static bool is_write(const struct pipe_transfer *transfer) {
    return transfer->number == __NR_write || transfer->number == __NR_sendmsg;
}

static void remember(const struct pipe_transfer *transfer) {
    if (transfer->records && memory->cursor_count < MOST_PIECES) {
        memory->cursors[memory->cursor_count++] = transfer->cursor;
        if (is_write(transfer))
            memcpy(memory->pieces[memory->piece_count++],
                   (const uint64_t *)transfer->records - SHORT_PIECE_WORDS, sizeof *memory->pieces);
    }
}

/* Serves the call, and returns the transfer if it offers the piece to lie about. */
static struct pipe_transfer *serve_until_lie(struct host_thread *thread) {
    static bool has_met;
    static uint64_t pieces;
    struct pipe_transfer *transfer = staging_of(thread);
    bool is_transfer = thread->shared->code == OCALL_PIPE_TRANSFER;
    memory = memory
                 ?: (void *)host_syscall(__NR_mmap, 0, sizeof *memory, PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1);
    has_met |= is_meeting(thread);
    if (is_transfer)
        remember(transfer);
    __real_serve_ocall(thread);
    bool is_offer = has_met && is_transfer && transfer->records;
    return is_offer && pieces++ == number_from_environment("LIAR_AT") ? transfer : NULL;
}

static uint64_t choice(void) {
    return number_from_environment("LIAR_CHOICE");
}

/* LIAR_CHOICE is the word to change. */
static void change_record(struct host_thread *thread) {
    struct pipe_transfer *transfer = serve_until_lie(thread);
    if (transfer) {
        memcpy(forgery(), (void *)transfer->records, 2 * sizeof *memory->pieces);
        forgery()[choice()] ^= 1;
        transfer->records = (uint64_t)forgery();
    }
}

/* LIAR_CHOICE is the piece to give instead. With LIAR_CURSOR, that cursor goes with it. */
static void give_other_record(struct host_thread *thread) {
    struct pipe_transfer *transfer = serve_until_lie(thread);
    if (transfer) {
        transfer->records = (uint64_t)memory->pieces[choice()];
        if (environment_value("LIAR_CURSOR"))
            transfer->cursor = memory->cursors[number_from_environment("LIAR_CURSOR")];
    }
}

static void change_cursor(struct host_thread *thread) {
    struct pipe_transfer *transfer = serve_until_lie(thread);
    if (transfer)
        ((uint64_t *)&transfer->cursor)[choice()] ^= 1;
}

/* Hides the first writer from the second, and later gives the reader a piece of the second. */
static void part_writers(struct host_thread *thread) {
    struct pipe_transfer *transfer = serve_until_lie(thread);
    transfer = transfer ?: staging_of(thread);
    if (thread->shared->code != OCALL_PIPE_TRANSFER || !transfer->records)
        return;
    if (is_write(transfer) && memory->piece_count == 1)
        transfer->cursor = (struct pipe_cursor){};
    if (!is_write(transfer) && memory->cursor_count == 3 + number_from_environment("LIAR_AT"))
        transfer->records = (uint64_t)memory->pieces[choice()];
}

static void give_size(struct host_thread *thread) {
    if (serve_until_lie(thread))
        thread->shared->result = (int64_t)choice();
}

static void give_address(struct host_thread *thread) {
    struct pipe_transfer *transfer = serve_until_lie(thread);
    if (transfer)
        transfer->records = choice();
}

/* Calls a descriptor that arrives an ordinary one, or with LIAR_CHOICE another pipe. */
static void misname_descriptor(struct host_thread *thread) {
    __real_serve_ocall(thread);
    if (thread->shared->code == OCALL_PIPE_RECEIVE && thread->shared->result) {
        thread->shared->result = choice() != 0;
        ((struct pipe_name *)staging_of(thread))->random[0] ^= 1;
    }
}

static void swap_descriptors(struct host_thread *thread) {
    const struct pipe_transfer *transfer = staging_of(thread);
    __real_serve_ocall(thread);
    if (thread->shared->code == OCALL_PIPE_TRANSFER && transfer->number == __NR_recvmsg &&
        !transfer->records) {
        const struct socket_message *message = (const void *)transfer->arguments[1];
        int *fds = (int *)((struct control_header *)message->control + 1), pipe = fds[1];
        fds[1] = fds[choice()];
        fds[choice()] = pipe;
    }
}

static void look_in(const char *bytes, size_t size) {
    static const char secret[] = "SECRET";
    for (size_t at = 0; at + strlen(secret) <= size; at++)
        if (!memcmp(bytes + at, secret, strlen(secret)))
            liar_won("it has read the secret");
}

/* Looks at all that is staged, at each piece, and at what the kernel's pipe holds. */
static void overhear(struct host_thread *thread) {
    static uint64_t piece;
    const struct pipe_transfer *transfer = staging_of(thread);
    bool is_transfer = thread->shared->code == OCALL_PIPE_TRANSFER;
    look_in(staging_of(thread), thread->shared->staging_used);
    if (is_transfer && transfer->records)
        look_in((const char *)piece, transfer->records - piece);
    __real_serve_ocall(thread);
    piece = transfer->records;
    int fd = (int)transfer->arguments[0], copy[2];
    if (!is_transfer || !piece || transfer->number != __NR_read)
        return;
    long size = host_syscall(__NR_recvfrom, fd, forgery(), PAGE_SIZE, MSG_PEEK);
    if (size == -ENOTSOCK && host_syscall(__NR_pipe, copy) == 0) {
        host_syscall(__NR_tee, fd, copy[1], PAGE_SIZE);
        size = host_syscall(__NR_read, copy[0], forgery(), PAGE_SIZE);
        host_syscall(__NR_close, copy[0]);
        host_syscall(__NR_close, copy[1]);
    }
    if (size <= 0 || !is_all_zero(forgery(), size))
        liar_won("the kernel's pipe holds something other than zeros");
}

const struct behaviour pipe_behaviours[] = {
    {"changed-record", change_record, NULL},
    {"other-record", give_other_record, NULL},
    {"changed-cursor", change_cursor, NULL},
    {"parted-writers", part_writers, NULL},
    {"piece-size", give_size, NULL},
    {"piece-address", give_address, NULL},
    {"misnamed-descriptor", misname_descriptor, NULL},
    {"swapped-descriptors", swap_descriptors, NULL},
    {"overhear-pipes", overhear, NULL},
    {},
};
