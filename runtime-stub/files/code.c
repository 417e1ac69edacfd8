/* Only measured files run as code. */
#include "files/place.h"
#include "image/blob.h"
#include "image/catalog.h"
#include "policy/policy.h"
#include "state/thread.h"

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
    return entry && S_ISREG(entry->mode) && entry->flags & ENTRY_CODE ? entry : NULL;
}

/* A link made after the build, as in a Python venv, exists only on the host, so the host is asked
 * where it leads. The answer counts only if it names measured code. A false one can therefore do no
 * more than pick another measured file, which under `open` the host can already do through PATH. */
static bool follow_host_links(struct place *place, int directory, const char *text) {
    if (policy_has(POLICY_LOCKED) || place->is_redirected)
        return false;
    long fd = host_call(__NR_openat, directory, (uint64_t)text, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return false;
    char link[32], target[PATH_CAPACITY] = {};
    format(link, sizeof link, "/proc/self/fd/%ld", fd);
    host_call(__NR_readlink, (uint64_t)link, (uint64_t)target, sizeof target - 1);
    sys_close(__NR_close, (uint64_t[6]){fd});
    struct place real;
    if (place_find(&real, AT_FDCWD, target, true) < 0 || !code_at(&real))
        return false;
    /* A script's interpreter would open the link, and so read the host's copy. */
    blob_read(&code_at(&real)->content, 0, link, 2);
    if (starts_with(link, "#!"))
        return false;
    *place = real;
    place->sees_all_files = true;
    return true;
}

long refuse_unmeasured_library(struct place *place, const struct path_subject *subject) {
    if (policy_has(POLICY_UNMEASURED_CODE))
        return 0;
    if (ask_host_for(place, subject->directory, subject->text, 0) < 0)
        return -ENOENT;
    if (follow_host_links(place, subject->directory, subject->text))
        return 0;
    /* The host's copy, earlier on the search path, must not hide the image's. */
    if (catalog_has_library_named(last_component(place->path)))
        return -ENOENT;
    return policy_allows_unmeasured_code(place->path) ? 0 : -EACCES;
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

long files_find_code(int directory, const char *path, bool follow,
                     const struct catalog_entry **found) {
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
    result = entry ? 0 : ask_host_to_execute(&place, directory, path, follow);
    if (result < 0)
        return result;
    if (place.is_unknown && !path[0])
        format(place.path, sizeof place.path, "(the file of descriptor %d)", directory);
    if (!entry && follow && follow_host_links(&place, directory, path)) {
        *found = code_at(&place);
        return may_execute(&place);
    }
    return policy_allows_exec_outside(place.is_unknown && path[0] ? path : place.path) ? 0
                                                                                       : -EACCES;
}

long find_code_to_map(const struct file *file, const struct catalog_entry **entry) {
    /* A program that loads code by itself has opened the host's copy. It gets the image's. */
    struct place place;
    if (file && place_find(&place, AT_FDCWD, file_host_path(file), true) == 0 && code_at(&place)) {
        *entry = code_at(&place);
        return 0;
    }
    bool has_name = file && !(file->operations && file->operations->adopt);
    return policy_allows_unmeasured_code(has_name ? file->path : NULL) ? 0 : -EACCES;
}
