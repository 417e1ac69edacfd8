/* Syncing all files at once. The host's sync alone would miss what stored files hold inside. */
#include "files/descriptors.h"
#include "memory/memory.h"

void files_sync(enum sync_reason reason) {
    if (!current_files()->has_stored_files || current_process()->borrows_enclave)
        return;
    memory_write_back(0, UINT64_MAX, WRITE_BACK_KEEP);
    for (int fd = 0; fd < (int)current_files()->descriptor_end; fd++) {
        SCOPED_FILE(file) = descriptor_file_inside(fd);
        if (file_is_stored(file))
            encrypted_sync(file, fd, reason);
    }
}

SYSCALL_HANDLER(sync) {
    files_sync(SYNC_CHANGES);
    return forward_syscall(number, arguments);
}
