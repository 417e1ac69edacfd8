/* Syncing all files at once. The host's sync alone would miss what stored files hold inside. */
#include "files/descriptors.h"
#include "memory/memory.h"

void files_sync(enum sync_reason reason) {
    if (!current_files()->has_stored_files || current_process()->borrows_enclave)
        return;
    memory_write_back(0, UINT64_MAX, WRITE_BACK_KEEP);
    for (int fd = 0; fd < (int)current_files()->descriptor_end; fd++) {
        struct file *file = descriptor_file_inside(fd);
        if (file_is_stored(file))
            file->operations->sync(file, fd, reason);
        file_release(file);
    }
}

SYSCALL_HANDLER(sync) {
    files_sync(SYNC_CHANGES);
    return forward_syscall(__NR_sync, arguments);
}

SYSCALL_HANDLER(syncfs) {
    files_sync(SYNC_CHANGES);
    return forward_syscall(__NR_syncfs, arguments);
}
