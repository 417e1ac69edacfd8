#include "host/relaunch.h"

#include <linux/fcntl.h>

#include "enclave/relocation.h"
#include "enclave/settings.h"
#include "host/thread.h"
#include "platform/platform.h"

long exec_loader(const char *name, const char *task) {
    char backend[32];
    format(backend, sizeof backend, BACKEND_VARIABLE "=%s", backend_name(settings.backend));
    /* The program's own environment travels over the channel. */
    const struct untrusted_thread *shared = current_thread()->shared;
    const char **environment = (const char **)(shared->staging + shared->staging_used);
    size_t count = 0;
    environment[count++] = task;
    environment[count++] = backend;
    struct layout layout;
    layout_suspend(&layout);
    environment[count++] = layout.variable;
    for (char **variable = settings.environment; *variable; variable++) {
        if (starts_with(*variable, SETTING_PREFIX) && !starts_with(*variable, HANDOVER_VARIABLE) &&
            !starts_with(*variable, BACKEND_VARIABLE "=")) {
            environment[count++] = *variable;
        }
    }
    environment[count] = NULL;
    const char *arguments[] = {name, NULL};
    platform_before_exec();
    long error = host_syscall(__NR_execveat, hidden_descriptor(HIDDEN_LOADER), "", arguments,
                              environment, AT_EMPTY_PATH);
    layout_restore(&layout);
    return error;
}
