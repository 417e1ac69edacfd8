/* The links of /proc/self and /dev/fd, which must lead to the program's files, not the loader's. */
#include "files/place.h"
#include "image/catalog.h"

/* Returns what follows the number, or NULL if there is none. */
static const char *parse_number(const char *text, int *number) {
    const char *digit = text;
    for (*number = 0; *digit >= '0' && *digit <= '9' && *number < 100000000; digit++)
        *number = *number * 10 + (*digit - '0');
    return digit > text ? digit : NULL;
}

static const char *after(const char *text, const char *prefix) {
    return text && starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

const char *proc_self_name(const char *path) {
    const char *process = after(path, "/proc/");
    if (!process)
        return NULL;
    int id;
    const char *rest = parse_number(process, &id);
    if (!rest)
        rest = after(process, process[0] == 's' ? "self" : "thread-self");
    else if (id != current_process()->pid && id != current_thread()->tid)
        return NULL;
    if (after(rest, "/task/"))
        rest = parse_number(after(rest, "/task/"), &id);
    return after(rest, "/");
}

/* Takes over the reference. */
static enum link_kind link_to(struct file *file, int fd, char target[PATH_CAPACITY]) {
    if (!file)
        return LINK_TO_UNKNOWN;
    long has_moved = locate_directory(file, fd, target);
    enum link_kind kind = file->operations ? LINK_INSIDE : LINK_OF_HOST;
    if (has_moved < 0 || (!has_moved && file_is_stored(file) && encrypted_name_is_stale(file, fd)))
        kind = LINK_STALE;
    file_release(file);
    return kind;
}

int descriptor_named(const char *path) {
    const char *own_name = proc_self_name(path);
    static const char streams[][12] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    for (int fd = 0; fd < (int)COUNT_OF(streams); fd++)
        if (strcmp(path, streams[fd]) == 0)
            return fd;
    const char *number = own_name ? after(own_name, "fd/") : after(path, "/dev/fd/");
    int fd;
    const char *end = number ? parse_number(number, &fd) : NULL;
    return end && !*end ? fd : -1;
}

enum link_kind proc_link(const char *path, char target[PATH_CAPACITY]) {
    const char *name = proc_self_name(path);
    if (!name && !starts_with(path, "/dev/"))
        return NOT_A_LINK;
    int fd = descriptor_named(path);
    if (fd >= 0)
        return descriptor_is_closed(fd) ? LINK_STALE : link_to(descriptor_file(fd), fd, target);
    if (name && strcmp(name, "cwd") == 0)
        return link_to(directory_get(&current_files()->working_directory), AT_FDCWD, target);
    if (name && strcmp(name, "root") == 0) {
        if (link_to(directory_get(&current_files()->root), -1, target) == LINK_TO_UNKNOWN)
            format(target, PATH_CAPACITY, "/");
        return LINK_OF_HOST;
    }
    if (!name || strcmp(name, "exe") != 0)
        return NOT_A_LINK;
    if (current_process()->copy_path)
        format(target, PATH_CAPACITY, "%s", current_process()->copy_path);
    else
        catalog_path(current_process()->executable, target, PATH_CAPACITY);
    return LINK_INSIDE;
}
