/* Only measured files run as code. */
#include "files/calls.h"
#include "files/place.h"
#include "image/catalog.h"
#include "policy/policy.h"

static bool called_from_linker_pages(void) {
    const struct process *process = current_process();
    uint64_t caller = current_thread()->context.rip;
    return caller >= process->linker_start && caller < process->linker_end;
}

bool caller_is_linker(void) {
    return called_from_linker_pages() && !current_process()->linker_is_libc;
}

/* In musl and in a static program the dynamic linker is part of the C library, so the caller's
 * address is not enough. The flags with which linkers open a library narrow it down. */
bool caller_may_be_linker(int open_flags) {
    return (open_flags & ~O_LARGEFILE) == (O_RDONLY | O_CLOEXEC) &&
           (called_from_linker_pages() || !current_process()->linker_end);
}

/* A search along a path tries many names. Only one that the host has is worth a refusal. */
static long ask_host_for(const struct place *place, int directory, const char *text, int mode) {
    /* A rule for all paths is no reason to keep quiet about code that is missing from the image. */
    const struct path_rule *rule = place->is_unknown ? NULL : policy_path_rule(place->path);
    if (rule && rule->protection == PATH_ABSENT && rule->length)
        return -ENOENT;
    if (place->is_redirected && !place->is_unknown)
        text = place->path + place->root_length;
    return host_call(__NR_faccessat, directory, (uint64_t)text, mode);
}

static const struct catalog_entry *code_at(const struct place *place) {
    if (!current_process()->runs_starter && strcmp(place->path, STARTER_PATH) == 0)
        return NULL;
    const struct catalog_entry *entry = place_entry(place);
    return entry && entry->flags & ENTRY_CODE ? entry : NULL;
}

/* Whether to look for a copy there: only where the program may read. */
static bool may_hold_copy(const struct place *place) {
    return policy_has(POLICY_ANY_FILE) || place->is_descriptor || place->source >= 0 ||
           place_entry(place) || (!place->is_unknown && policy_path_rule(place->path)) ||
           policy()->learning_log;
}

bool tie_to_original(int fd, struct place *place, int flags) {
    const struct catalog_entry *original = find_original(fd, place, TO_LOAD);
    SCOPED_FILE(file) = descriptor_file_inside(fd)
                            ?: file_create(place->path, place_entry(place) ? &measured_operations
                                                                           : &copy_operations);
    if (!original || !file)
        return false;
    file->original = original;
    if (descriptor_refers_to(fd, file))
        return true;
    file->flags = flags;
    file->entry = original;
    return descriptor_install(fd, file_retain(file), flags & O_CLOEXEC) >= 0;
}

long open_library(struct place *place, struct path_subject *subject, int flags) {
    if (place->source < 0 && ask_host_for(place, subject->directory, subject->text, 0) < 0)
        return -ENOENT;
    long fd = may_hold_copy(place) ? open_place(place, subject, flags) : -EACCES;
    if (fd >= 0 && tie_to_original((int)fd, place, flags))
        return fd;
    if (fd >= 0)
        sys_close(__NR_close, (uint64_t[6]){fd});
    /* The host's copy, earlier on the search path, must not hide the image's. */
    if (catalog_has_library_named(last_component(place->path))) {
        refuse(REFUSED_NAMESAKE, place->path);
        return -ENOENT;
    }
    return policy_allows_unmeasured_code(place->path) ? open_place(place, subject, flags) : -EACCES;
}

/* The errno that execve would give before it looked into the file, or 0. */
static long ask_host_to_execute(const struct place *place, int directory, const char *path,
                                bool follow) {
    if (!path[0])
        return host_call(__NR_fcntl, directory, F_GETFD);
    char byte;
    if (!follow && host_call(__NR_readlinkat, directory, (uint64_t)path, (uint64_t)&byte, 1) > 0)
        return -ELOOP;
    return ask_host_for(place, directory, path, MAY_EXECUTE);
}

static long may_execute(const struct place *place) {
    unsigned rights = LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE;
    return landlock_allows(place->path, rights) ? 0 : -EACCES;
}

/* Sets *found to the program of the image that the file stands for, if any. */
static long find_copied_program(struct place *place, int directory, const char *path,
                                const struct catalog_entry **found) {
    char text[PATH_CAPACITY];
    struct path_subject subject = {.directory = directory, .text = text};
    /* A descriptor is opened anew, since it may not be open for reading. */
    format(text, sizeof text, path[0] ? "%s" : "%s/proc/self/fd/%d", path, directory);
    bool may_open = place_find(place, directory, text, true) == 0 && may_hold_copy(place);
    long fd = may_open ? open_place(place, &subject, O_CLOEXEC | O_NONBLOCK) : -EACCES;
    if (fd < 0)
        return 0;
    *found = find_original((int)fd, place, TO_EXECUTE);
    /* After ENOEXEC a shell runs the file as a script, so only an empty one may give it. */
    bool is_empty = read_at((int)fd, text, 1, 0) == 0 && !policy_has(POLICY_LOCKED);
    sys_close(__NR_close, (uint64_t[6]){fd});
    return *found ? may_execute(place) : is_empty ? -ENOEXEC : 0;
}

long files_find_code(int directory, const char *path, bool follow,
                     const struct catalog_entry **found, char *copy_path) {
    struct place place;
    long result = place_find(&place, directory, path, follow);
    if (result < 0)
        return result;
    *found = code_at(&place);
    if (*found)
        return place.wants_directory ? -ENOTDIR : may_execute(&place);
    const struct catalog_entry *entry = place_entry(&place);
    if (entry && !S_ISREG(entry->mode))
        return S_ISLNK(entry->mode) ? -ELOOP : -EACCES;
    if (entry && is_complete(entry) && !(entry->mode & 0111))
        return -EACCES;
    if (entry && entry->flags & ENTRY_MAPPABLE && !policy_has(POLICY_EXEC_OUTSIDE))
        return -ENOEXEC;
    result = entry || place.source >= 0 ? 0 : ask_host_to_execute(&place, directory, path, follow);
    result = result ?: find_copied_program(&place, directory, path, found);
    if (*found && copy_path && path[0] && !place.is_unknown && place.source < 0)
        format(copy_path, PATH_MAX, "%s", place.path);
    const char *name = place.is_unknown && path[0] ? path : place.path;
    return result || *found || policy_allows_exec_outside(name) ? result : -EACCES;
}

long find_code_to_map(const struct file *file, int fd, const struct catalog_entry **entry) {
    /* A linker that comes here with a file of the host's has already believed its headers. */
    bool is_too_late = file && !file->operations && caller_may_be_linker(file->flags);
    struct place place;
    if (!is_too_late && place_find(&place, AT_FDCWD, file ? file_host_path(file) : "/", true) == 0)
        *entry = code_at(&place) ?: find_original(fd, &place, TO_MAP);
    return *entry || policy_allows_unmeasured_code(file ? file->path : NULL) ? 0 : -EACCES;
}
