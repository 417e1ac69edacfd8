#include "filesystems/encrypted/stored_bytes.h"

#include <linux/fadvise.h>
#include <linux/falloc.h>

#include "boundary/ocall.h"
#include "filesystems/encrypted/host.h"
#include "filesystems/encrypted/verdicts.h"

long stored_read(int fd, size_t size, uint64_t offset) {
    uint64_t untrusted_buffer = staging_allocate(size);
    long count = untrusted_buffer
                     ? host_call_staged(__NR_pread64, fd, untrusted_buffer, size, offset)
                     : -ENOMEM;
    return count < 0 ? count : (size_t)count < size ? DAMAGED : (long)untrusted_buffer;
}

long stored_write(int fd, uint64_t untrusted_buffer, size_t size, uint64_t offset) {
    /* A short write has no errno, so go on until all is written or a write fails. */
    for (size_t done = 0; done < size;) {
        long count = host_call_staged(__NR_pwrite64, fd, untrusted_buffer + done, size - done,
                                      offset + done);
        if (count <= 0)
            return count ? count : -EIO;
        done += count;
    }
    return 0;
}

long stored_fetch(int fd, void *buffer, size_t size) {
    long count = host_call(__NR_pread64, fd, (uint64_t)buffer, size, 0);
    return count < 0 ? count : 0;
}

long stored_put(int fd, const void *buffer, size_t size, uint64_t offset) {
    SCOPED_STAGING();
    return stored_write(fd, staging_push(buffer, size), size, offset);
}

long stored_size(int fd) {
    struct stat status;
    return host_fstat(fd, &status) ?: (long)smaller(status.st_size, INT64_MAX / 2);
}

long stored_truncate(int fd, uint64_t size) {
    return host_call(__NR_ftruncate, fd, size);
}

void stored_punch(int fd, uint64_t start, uint64_t end) {
    if (start < end)
        host_call(__NR_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
                  end - start);
}

long stored_sync(int fd, bool data_only) {
    return host_call(data_only ? __NR_fdatasync : __NR_fsync, fd);
}

void stored_drop_cache(int fd) {
    host_call(__NR_fadvise64, fd, 0, 0, POSIX_FADV_DONTNEED);
}

long stored_lock(int fd, int command, short type, int64_t byte) {
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    long result = host_call(__NR_fcntl, fd, command, (uint64_t)&range);
    return result ?: command == F_GETLK && range.l_type != F_UNLCK;
}

void stored_announce_writer(int fd) {
    stored_lock(fd, F_SETLK, F_RDLCK, WRITER_LOCK_BYTE);
}

bool stored_has_writer(int fd) {
    return stored_lock(fd, F_GETLK, F_WRLCK, WRITER_LOCK_BYTE) > 0;
}
