/* Moves bytes between the program and a file that is served inside, through a buffer of ours. */
#include <linux/fs.h>
#include <linux/poll.h>
#include <linux/uio.h>

#include "boundary/arena.h"
#include "files/calls.h"
#include "marshal/program_memory.h"

#define AT_POSITION (-1)

/* The program's buffers, as one stream. */
struct cursor {
    uint64_t address, left; /* in the current buffer */
    uint64_t next_vector, vectors_left;
};

static long vector_size(uint64_t vectors, uint64_t count) {
    if (count > UIO_MAXIOV)
        return -EINVAL;
    uint64_t total = 0;
    for (uint64_t i = 0; i < count; i++) {
        struct iovec vector;
        if (copy_from_program(&vector, vectors + i * sizeof vector, sizeof vector) < 0)
            return -EFAULT;
        if (vector.iov_len > INT64_MAX)
            return -EINVAL;
        total = smaller(total + vector.iov_len, LARGEST_TRANSFER);
    }
    return (long)total;
}

/* Returns how many bytes it copied before a bad address. */
static size_t cursor_copy(struct cursor *cursor, uint8_t *buffer, size_t size, bool to_program) {
    size_t done = 0;
    while (done < size) {
        if (cursor->left == 0) {
            struct iovec vector;
            if (cursor->vectors_left == 0 ||
                copy_from_program(&vector, cursor->next_vector, sizeof vector) < 0)
                break;
            *cursor =
                (struct cursor){(uint64_t)vector.iov_base, vector.iov_len,
                                cursor->next_vector + sizeof vector, cursor->vectors_left - 1};
            continue;
        }
        size_t count = smaller(size - done, cursor->left);
        if ((to_program ? copy_to_program(cursor->address, buffer + done, count)
                        : copy_from_program(buffer + done, cursor->address, count)) < 0)
            break;
        cursor->address += count;
        cursor->left -= count;
        done += count;
    }
    return done;
}

long file_read(struct file *file, int fd, void *buffer, size_t size, uint64_t offset) {
    if ((file->flags & O_ACCMODE) == O_WRONLY || file->flags & O_PATH)
        return -EBADF;
    if (!file->operations->read)
        return -EINVAL;
    SCOPED_LOCK(&file->lock);
    return file->operations->read(file, fd, buffer, size, offset);
}

long file_write(struct file *file, int fd, const void *buffer, size_t size, uint64_t *offset) {
    if (!file_is_writable(file))
        return -EBADF;
    if (!file->operations->write)
        return -EINVAL;
    if (size == 0)
        return 0;
    SCOPED_LOCK(&file->lock);
    return file->operations->write(file, fd, buffer, size, offset);
}

uint8_t *transfer_buffer_take(void) {
    uint8_t *spare = __atomic_exchange_n(&current_files()->spare_buffer, NULL, __ATOMIC_ACQUIRE);
    return spare ? spare : arena_allocate(TRANSFER_BUFFER_SIZE);
}

void transfer_buffer_return(uint8_t *buffer) {
    if (buffer)
        arena_free(__atomic_exchange_n(&current_files()->spare_buffer, buffer, __ATOMIC_ACQ_REL));
}

static long transfer_once(struct file *file, int fd, struct cursor *cursor, uint8_t *buffer,
                          size_t size, uint64_t *offset, bool writes) {
    if (writes) {
        size_t gathered = cursor_copy(cursor, buffer, size, false);
        return gathered || !size ? file_write(file, fd, buffer, gathered, offset) : -EFAULT;
    }
    long count = file_read(file, fd, buffer, size, *offset);
    if (count <= 0)
        return count;
    size_t scattered = cursor_copy(cursor, buffer, count, true);
    return scattered ? (long)scattered : -EFAULT;
}

static long transfer(struct file *file, int fd, struct cursor *cursor, size_t size,
                     uint64_t *offset, bool writes) {
    if (*offset + size > INT64_MAX)
        return -EINVAL;
    uint8_t small_buffer[2 * PAGE_SIZE];
    size_t capacity = smaller(size, TRANSFER_BUFFER_SIZE);
    uint8_t *large_buffer = capacity > sizeof small_buffer ? transfer_buffer_take() : NULL;
    if (!large_buffer)
        capacity = smaller(size, sizeof small_buffer);
    size_t done = 0;
    long count;
    do {
        count = transfer_once(file, fd, cursor, large_buffer ? large_buffer : small_buffer,
                              smaller(size - done, capacity), offset, writes);
        if (count > 0) {
            done += count;
            *offset += count;
        }
    } while (done < size && count == (long)capacity);
    transfer_buffer_return(large_buffer);
    return done ? (long)done : count;
}

/* A type's read must not block, since it holds locks. So the call waits here, and starts again. */
static long await_input(int fd) {
    struct pollfd entry = {.fd = fd, .events = POLLIN};
    long result = forward_syscall_with(__NR_poll, (uint64_t[6]){(uint64_t)&entry, 1, -1},
                                       FORWARD_RUNTIME_POINTERS);
    return result == -EINTR ? OCALL_RESTARTABLE : result < 0 ? result : OCALL_NOT_STARTED;
}

long file_transfer_call(struct file *file, int fd, uint64_t number, const uint64_t arguments[6]) {
    bool has_flags = number == __NR_preadv2 || number == __NR_pwritev2;
    bool plain = number == __NR_read || number == __NR_write;
    bool plain_vector = number == __NR_readv || number == __NR_writev;
    bool writes = number == __NR_write || number == __NR_writev || number == __NR_pwrite64 ||
                  number == __NR_pwritev || number == __NR_pwritev2;
    int64_t offset = plain || plain_vector ? AT_POSITION : (int64_t)arguments[3];
    if (offset < 0 && !(offset == AT_POSITION && (plain || plain_vector || has_flags)))
        return -EINVAL;
    if (has_flags && (int)arguments[5] & ~(RWF_HIPRI | RWF_NOWAIT))
        return -EOPNOTSUPP;

    struct cursor cursor = {.address = arguments[1], .left = arguments[2]};
    long size = (long)smaller(arguments[2], LARGEST_TRANSFER);
    if (!plain && number != __NR_pread64 && number != __NR_pwrite64) {
        cursor = (struct cursor){.next_vector = arguments[1], .vectors_left = arguments[2]};
        size = vector_size(arguments[1], arguments[2]);
    }
    if (size < 0)
        return size;
    if (offset != AT_POSITION)
        return transfer(file, fd, &cursor, size, (uint64_t *)&offset, writes);
    position_acquire(file);
    long result = transfer(file, fd, &cursor, size, &file->position, writes);
    position_release(file);
    bool waits = file->operations->read_may_wait && !writes && !(file->flags & O_NONBLOCK);
    return result == -EAGAIN && waits ? await_input(fd) : result;
}
