#include "base/folders.h"

#include <linux/fcntl.h>
#include <linux/fs.h>

bool visit_folder(int folder, entry_visitor *visit, void *context) {
    alignas(struct directory_entry) uint8_t records[4096] = {};
    bool any = false;
    host_syscall(__NR_lseek, folder, 0, SEEK_SET);
    for (long size; (size = host_syscall(__NR_getdents64, folder, records, sizeof records)) > 0;) {
        for (long offset = 0; offset < size;) {
            const struct directory_entry *entry = (const void *)(records + offset);
            if (strcmp(entry->name, ".") != 0 && strcmp(entry->name, "..") != 0) {
                any |= visit(folder, entry->name, context);
            }
            offset += entry->size;
        }
    }
    return any;
}

struct emptying {
    int top;
    uint64_t lifted_count;
};

/* For an entry that could not be unlinked. Root needs no rights, and must not risk a link. */
static void take_rights(int folder, const char *name) {
    if (host_syscall(__NR_geteuid) != 0) {
        host_syscall(__NR_fchmodat, folder, name, 0700);
    }
}

/* Moving each folder to the top removes a tree of any depth without recursion. */
static bool remove_or_lift(int folder, const char *name, void *context) {
    struct emptying *emptying = context;
    long result = host_syscall(__NR_unlinkat, folder, name, 0);
    if (result != -EISDIR) {
        return result == 0;
    }
    take_rights(folder, name);
    do {
        char lifted[32];
        format(lifted, sizeof lifted, "lifted-%lu", emptying->lifted_count++);
        result = host_syscall(__NR_renameat, folder, name, emptying->top, lifted);
    } while (result == -ENOTEMPTY || result == -EEXIST);
    return result == 0;
}

static bool remove_from_top(int top, const char *name, void *context) {
    long result = host_syscall(__NR_unlinkat, top, name, 0);
    if (result != -EISDIR) {
        return result == 0;
    }
    take_rights(top, name);
    long folder = host_syscall(__NR_openat, top, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool has_changed = visit_folder((int)folder, remove_or_lift, context);
    host_syscall(__NR_close, folder);
    return host_syscall(__NR_unlinkat, top, name, AT_REMOVEDIR) == 0 || has_changed;
}

void empty_folder(int folder) {
    struct emptying emptying = {.top = folder};
    while (visit_folder(folder, remove_from_top, &emptying)) {
    }
}
