#include "serve/own_names.h"

#include "abi/boundary.h"
#include "base/folders.h"

static bool is_other_name(int, const char *name, void *) {
    return !starts_with(name, RECORD_NAME);
}

static bool remove_own_name(int folder, const char *name, void *) {
    return starts_with(name, RECORD_NAME) && host_syscall(__NR_unlinkat, folder, name, 0) == 0;
}

/* A visit also ends at an error, and files that it has missed would lose their record. */
static bool is_at_end(int folder) {
    alignas(struct directory_entry) uint8_t records[512];
    return host_syscall(__NR_getdents64, folder, records, sizeof records) == 0;
}

bool clear_own_names(int folder) {
    /* Synced in between, or a power cut could bring back files, and not their record. */
    if (visit_folder(folder, is_other_name, NULL) || !is_at_end(folder) ||
        host_syscall(__NR_fsync, folder) < 0) {
        return false;
    }
    visit_folder(folder, remove_own_name, NULL);
    return true;
}
