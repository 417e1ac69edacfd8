/* Linux AIO. The kernel cannot keep the program's buffers, so io_submit does each request at once
 * and queues its event. As in Linux, a context is the address of a ring in the program's memory. */
#include <linux/aio_abi.h>
#include <linux/time.h>

#include "boundary/ocall.h"
#include "memory/memory.h"
#include "state/process.h"
#include "threads/futex.h"

#define MOST_EVENTS 0x10000   /* Linux's default for fs.aio-max-nr */
#define RING_MAGIC 0x6f696173 /* not Linux's, so that libaio leaves the ring alone */

/* Guarded by the lock of its address's wait queue. The events follow. */
struct ring {
    int32_t pid;
    uint32_t capacity, first, count, magic, running;
};

static uint64_t event_address(uint64_t context, uint64_t index) {
    return context + sizeof(struct ring) + index * sizeof(struct io_event);
}

/* False, without the lock, if this is no context of the process. */
static bool lock_ring(uint64_t context, struct ring *ring) {
    queue_lock(context);
    if (context < manifest()->enclave_size && !copy_from_program(ring, context, sizeof *ring) &&
        ring->magic == RING_MAGIC && ring->pid == current_process()->pid && ring->capacity)
        return true;
    queue_unlock(context);
    return false;
}

static void unlock_ring(uint64_t context, const struct ring *ring) {
    copy_to_program(context, ring, sizeof *ring);
    queue_unlock(context);
}

SYSCALL_HANDLER(io_setup) {
    uint32_t wanted = arguments[0];
    uint64_t old;
    if (copy_from_program(&old, arguments[1], sizeof old))
        return -EFAULT;
    if (old || (int32_t)wanted <= 0)
        return -EINVAL;
    if (wanted > MOST_EVENTS)
        return -EAGAIN;
    uint64_t size = align_up(event_address(0, wanted), PAGE_SIZE);
    long context =
        memory_map(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, NULL, 0);
    if (context < 0)
        return context;
    struct ring ring = {current_process()->pid, size / sizeof(struct io_event) - 1,
                        .magic = RING_MAGIC};
    long error = copy_to_program(context, &ring, sizeof ring)
                     ?: copy_to_program(arguments[1], &context, sizeof context);
    if (error)
        memory_unmap(context, size);
    return error;
}

SYSCALL_HANDLER(io_destroy) {
    struct ring ring;
    if (!lock_ring(arguments[0], &ring))
        return -EINVAL;
    ring.magic = 0;
    queue_wake(arguments[0], INT32_MAX, ALL_BITS);
    unlock_ring(arguments[0], &ring);
    return memory_unmap(arguments[0], align_up(event_address(0, ring.capacity), PAGE_SIZE));
}

/* A request has always ended already. */
SYSCALL_HANDLER(io_cancel) {
    struct iocb request;
    return copy_from_program(&request, arguments[1], sizeof request) ?: -EINVAL;
}

static long perform(const struct iocb *request, uint64_t address) {
    uint16_t command = request->aio_lio_opcode;
    if (command == IOCB_CMD_FSYNC || command == IOCB_CMD_FDSYNC)
        return forward_syscall(command == IOCB_CMD_FSYNC ? __NR_fsync : __NR_fdatasync,
                               (uint64_t[6]){request->aio_fildes});
    /* A request's buffer and size are laid out as an iovec. */
    bool is_vector = command == IOCB_CMD_PREADV || command == IOCB_CMD_PWRITEV;
    uint64_t pieces = is_vector ? request->aio_buf : address + offsetof(struct iocb, aio_buf);
    uint64_t transfer[6] = {request->aio_fildes, pieces, is_vector ? request->aio_nbytes : 1,
                            request->aio_offset, 0,      request->aio_rw_flags};
    bool reads = command == IOCB_CMD_PREAD || command == IOCB_CMD_PREADV;
    long result = forward_syscall(reads ? __NR_preadv2 : __NR_pwritev2, transfer);
    transfer[3] = -1;
    return result == -ESPIPE ? forward_syscall(reads ? __NR_preadv2 : __NR_pwritev2, transfer)
                             : result;
}

static long submit(uint64_t context, uint64_t list_entry) {
    uint64_t address;
    struct iocb request;
    if (copy_from_program(&address, list_entry, sizeof address) ||
        copy_from_program(&request, address, sizeof request))
        return -EFAULT;
    uint16_t command = request.aio_lio_opcode;
    bool is_known =
        command <= IOCB_CMD_FDSYNC || command == IOCB_CMD_PREADV || command == IOCB_CMD_PWRITEV;
    struct ring ring;
    if (!is_known || request.aio_reserved2 || request.aio_offset < 0 || !lock_ring(context, &ring))
        return -EINVAL;
    bool has_room = ring.count + ring.running < ring.capacity;
    ring.running += has_room;
    unlock_ring(context, &ring);
    if (!has_room)
        return -EAGAIN;

    struct io_event event = {request.aio_data, address, perform(&request, address), 0};
    bool has_failed =
        event.res == -EBADF || event.res == OCALL_NOT_STARTED || event.res == OCALL_RESTARTABLE;
    long error = has_failed ? event.res : 0;
    if (!lock_ring(context, &ring))
        return error;
    ring.running--;
    if (!error) {
        uint64_t place = event_address(context, (ring.first + ring.count++) % ring.capacity);
        copy_to_program(place, &event, sizeof event);
        queue_wake(context, INT32_MAX, ALL_BITS);
    }
    unlock_ring(context, &ring);
    if (!error && request.aio_flags & IOCB_FLAG_RESFD)
        ocall(OCALL_COUNT_EVENT, request.aio_resfd, 0, 0);
    return error;
}

SYSCALL_HANDLER(io_submit) {
    struct ring ring;
    if ((long)arguments[1] < 0 || !lock_ring(arguments[0], &ring))
        return -EINVAL;
    queue_unlock(arguments[0]);
    for (uint64_t done = 0; done < arguments[1]; done++) {
        long error = submit(arguments[0], arguments[2] + done * sizeof(uint64_t));
        if (error)
            return done ? (long)done : error;
    }
    return (long)arguments[1];
}

static long take_events(uint64_t context, struct ring *ring, uint64_t events, long most) {
    long taken = 0;
    for (struct io_event event; taken < most && ring->count; taken++, ring->count--) {
        if (copy_from_program(&event, event_address(context, ring->first), sizeof event) ||
            copy_to_program(events + taken * sizeof event, &event, sizeof event))
            return taken ?: -EFAULT;
        ring->first = (ring->first + 1) % ring->capacity;
    }
    return taken;
}

SYSCALL_HANDLER(io_getevents) {
    uint64_t context = arguments[0];
    long least = (long)arguments[1], most = (long)arguments[2];
    /* Linux takes a timeout that is no time for one that has run out. */
    struct deadline deadline = {CLOCK_MONOTONIC, arguments[4] ? 0 : NO_DEADLINE};
    if (read_deadline(arguments[4], true, &deadline) == -EFAULT)
        return -EFAULT;
    struct ring ring;
    long woken = 0;
    for (;; woken = queue_wait(context, ALL_BITS, deadline)) {
        if (least < 0 || least > most || !lock_ring(context, &ring))
            return -EINVAL;
        if (woken || ring.count >= least)
            break;
    }
    long taken = take_events(context, &ring, arguments[3], most);
    unlock_ring(context, &ring);
    if (taken || woken == -ETIMEDOUT)
        return taken;
    return woken == OCALL_RESTARTABLE ? -EINTR : woken;
}
