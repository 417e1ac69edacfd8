#include "serve/process/family_memory.h"

#include <linux/memfd.h>
#include <linux/mman.h>
#include <linux/resource.h>

size_t family_memory_create(enum hidden_handle handle, size_t least, size_t most) {
    /* The limit on a file's size holds for a memory file too, and passing it raises SIGXFSZ. */
    struct rlimit64 limit = {};
    host_syscall(__NR_getrlimit, RLIMIT_FSIZE, &limit);
    size_t size = MIN(limit.rlim_max, most);
    long fd =
        size < least ? -EFBIG : host_syscall(__NR_memfd_create, "enclave-family", MFD_CLOEXEC);
    if (fd < 0 || hidden_adopt(handle, (int)fd) < 0) {
        return 0;
    }
    host_syscall(__NR_setrlimit, RLIMIT_FSIZE,
                 &((struct rlimit64){limit.rlim_max, limit.rlim_max}));
    long error = host_syscall(__NR_ftruncate, hidden_descriptor(handle), size);
    host_syscall(__NR_setrlimit, RLIMIT_FSIZE, &limit);
    if (error < 0) {
        hidden_close(handle);
    }
    return error < 0 ? 0 : size;
}

void *family_memory_map(enum hidden_handle handle, size_t size) {
    long address = host_syscall(__NR_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                                hidden_descriptor(handle), 0);
    if (address < 0) {
        return NULL;
    }
    host_syscall(__NR_madvise, address, size, MADV_DONTDUMP);
    return (void *)address;
}
