#include "serve/landlock.h"

#include <linux/landlock.h>

#include "host/device.h"
#include "host/thread.h"

/* The kernel refuses a right that the ruleset does not restrict, so each is added alone. */
static void allow(uint64_t ruleset, enum hidden_handle handle, uint64_t right) {
    struct landlock_path_beneath_attr rule = {right, hidden_descriptor(handle)};
    host_syscall(__NR_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

/* A new enclave needs the device, the store's blobs and, after a vfork, the loader's own file. */
long guard_landlock(long number, const uint64_t *arguments) {
    device_keep_access();
    hidden_lock();
    allow(arguments[0], HIDDEN_LOADER, LANDLOCK_ACCESS_FS_EXECUTE);
    allow(arguments[0], HIDDEN_LOADER, LANDLOCK_ACCESS_FS_READ_FILE);
    allow(arguments[0], HIDDEN_STORE, LANDLOCK_ACCESS_FS_READ_FILE);
    hidden_unlock();
    current_process()->uses_landlock = true;
    return host_syscall(number, arguments[0], arguments[1]);
}
