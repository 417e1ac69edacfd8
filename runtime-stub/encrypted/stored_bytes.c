#include "encrypted/stored_bytes.h"

#include <asm/unistd.h>

#include "boundary/ocall.h"

static long checked_call(long number, size_t largest_result, const uint64_t arguments[6]) {
    long result = ocall_internal_syscall(number, arguments);
    if (result < -EHWPOISON || (result > 0 && (size_t)result > largest_result))
        abort_enclave("the host gave an impossible answer to system call %ld", number);
    return result;
}

long stored_read(int fd, uint64_t untrusted_buffer, size_t size, uint64_t offset) {
    return checked_call(__NR_pread64, size, (uint64_t[6]){fd, untrusted_buffer, size, offset});
}

long stored_write(int fd, uint64_t untrusted_buffer, size_t size, uint64_t offset) {
    /* After a short write, the next one tells the reason. */
    for (size_t done = 0; done < size;) {
        const uint64_t arguments[6] = {fd, untrusted_buffer + done, size - done, offset + done};
        long count = checked_call(__NR_pwrite64, size - done, arguments);
        if (count <= 0)
            return count ? count : -EIO;
        done += count;
    }
    return 0;
}

long stored_truncate(int fd, uint64_t size) {
    return checked_call(__NR_ftruncate, 0, (uint64_t[6]){fd, size});
}
