/* Follows a path name by name. */
#include "files/place.h"
#include "image/catalog.h"
#include "policy/policy.h"

#define LINK_LIMIT 40

/* The part of the path still to go lies at the end of `text`, so that a link's target can be put
 * before it. */
struct remainder {
    char *next;
    unsigned links_followed;
    char text[2 * PATH_CAPACITY];
};

static bool is_visible(const struct catalog_entry *entry) {
    return entry->flags & ENTRY_VISIBLE || policy_has(POLICY_LOCKED);
}

const struct catalog_entry *place_entry(const struct place *place) {
    return !place->is_unknown && place->nearest_length == place->length ? place->nearest : NULL;
}

static void descend(struct place *place, const char *name, size_t length) {
    if (place->length + length + 2 >= PATH_CAPACITY) {
        place->is_unknown = true;
        return;
    }
    const struct catalog_entry *parent = place_entry(place);
    char *copy = place->path + place->length + 1;
    copy[-1] = '/';
    memcpy(copy, name, length);
    copy[length] = '\0';
    place->length += length + 1;
    const struct catalog_entry *child = parent ? catalog_child(parent, copy) : NULL;
    if (child) {
        place->nearest = child;
        place->nearest_length = place->length;
    }
}

static void ascend(struct place *place) {
    if (place->length == place->root_length || place->length == 0)
        return;
    bool in_catalog = place->nearest_length == place->length;
    while (place->path[--place->length] != '/') {
    }
    place->path[place->length] = '\0';
    if (in_catalog) {
        place->is_redirected |= is_visible(place->nearest);
        place->nearest = catalog_entry_at(place->nearest->parent);
        place->nearest_length = place->length;
    }
}

static size_t name_length(const char *text) {
    size_t length = 0;
    while (text[length] && text[length] != '/')
        length++;
    return length;
}

/* The path is absolute and normal, and has no links left in it. */
static void start_at(struct place *place, const char *path) {
    place->nearest = catalog_entry_at(0);
    place->nearest_length = place->length = 0;
    place->path[0] = '\0';
    while (path[0] && path[1]) {
        size_t length = name_length(++path);
        descend(place, path, length);
        path += length;
    }
}

static long put_before(struct remainder *rest, const char *text) {
    size_t length = strlen(text);
    if (length > (size_t)(rest->next - rest->text))
        return -ENAMETOOLONG;
    rest->next -= length;
    memcpy(rest->next, text, length);
    return 0;
}

static long follow_proc_link(struct place *place, const struct remainder *rest, char *target) {
    enum link_kind kind = proc_link(place->path + place->root_length, target);
    if (kind == NOT_A_LINK || kind == LINK_STALE)
        return kind == LINK_STALE ? -ENOENT : 0;
    place->is_descriptor = !*rest->next && (kind == LINK_OF_HOST || kind == LINK_TO_UNKNOWN);
    if (!*rest->next && kind == LINK_INSIDE)
        place->source = descriptor_named(place->path + place->root_length);
    place->is_unknown = kind == LINK_TO_UNKNOWN;
    if (place->is_unknown)
        return 0;
    place->is_redirected |= kind != LINK_OF_HOST;
    place->sees_all_files |= kind != LINK_OF_HOST;
    start_at(place, target);
    return kind == LINK_INSIDE && encrypted_follow(place->path, target) > 0 ? -ELOOP : 0;
}

/* For a link of the image, or a name that the image lacks. */
static long follow_link(struct place *place, struct remainder *rest, const char *root,
                        bool follows) {
    char target[PATH_CAPACITY];
    target[0] = '\0';
    const struct catalog_entry *entry = place_entry(place);
    long is_link = entry != NULL;
    if (entry)
        catalog_string(entry->link_target, target, sizeof target);
    else if (current_files()->has_stored_files)
        is_link = encrypted_follow(place->path, follows ? target : NULL);
    if (is_link <= 0)
        return is_link ?: follows ? follow_proc_link(place, rest, target) : 0;
    if (++rest->links_followed > LINK_LIMIT)
        return -ELOOP;
    place->is_redirected |= !entry;
    ascend(place);
    if (target[0] == '/')
        start_at(place, root);
    return put_before(rest, target);
}

static long step(struct place *place, struct remainder *rest, const char *root, bool follow) {
    bool in_catalog = place->nearest_length == place->length;
    if (in_catalog && S_ISREG(place->nearest->mode) && is_visible(place->nearest))
        return -ENOTDIR;
    while (*rest->next == '/')
        rest->next++;
    const char *name = rest->next;
    size_t length = name_length(name);
    rest->next += length;
    place->wants_directory = length <= 2 && memcmp(name, "..", length) == 0;
    if (place->wants_directory) {
        if (length && !in_catalog && is_complete(place->nearest) && !policy_path_rule(place->path))
            return -ENOENT;
        if (length == 2)
            ascend(place);
        return 0;
    }
    descend(place, name, length);
    follow |= *rest->next != '\0';
    if (place->is_unknown)
        return 0;
    const struct catalog_entry *entry = place_entry(place);
    bool is_plain_entry = entry && !(follow && S_ISLNK(entry->mode));
    return is_plain_entry ? 0 : follow_link(place, rest, root, follow);
}

static long start_at_directory(struct place *place, int directory, const char *text,
                               char *scratch) {
    if (directory != AT_FDCWD && descriptor_is_closed(directory))
        return -EBADF;
    SCOPED_FILE(base) = directory == AT_FDCWD ? directory_get(&current_files()->working_directory)
                                              : descriptor_file(directory);
    long has_moved = base ? locate_directory(base, directory, scratch) : 0;
    start_at(place, base && has_moved >= 0 ? scratch : "");
    place->is_unknown = !base;
    place->is_relative_to_root = directory == AT_FDCWD && place->length == 0;
    place->is_redirected = base && base->operations;
    bool is_leaf = place->is_redirected &&
                   (file_is_stored(base) ? base->state != NULL : !base->operations->list);
    return has_moved < 0 ? has_moved : is_leaf && text[0] ? -ENOTDIR : 0;
}

/* The loader keeps a temporary directory elsewhere, and knows it only by its absolute path. */
static void note_temporary(struct place *place) {
    if (current_files()->has_stored_files && place->length && !place->is_unknown)
        place->is_redirected |= is_temporary(policy_path_rule(place->path));
}

/* The starter resolves the broker's name as the host would, whatever the image has in /etc. */
static bool is_starters_resolver_file(const char *text) {
    return current_process()->runs_starter &&
           (strcmp(text, "/etc/hosts") == 0 || strcmp(text, "/etc/resolv.conf") == 0);
}

long place_find(struct place *place, int directory, const char *text, bool follow) {
    memset(place, 0, offsetof(struct place, path));
    place->source = -1;
    SCOPED_FILE(root_file) = directory_get(&current_files()->root);
    const char *root = root_file ? root_file->path : "";
    struct remainder rest;
    long result = 0;
    if (text[0] == '/')
        start_at(place, root);
    else
        result = start_at_directory(place, directory, text, rest.text);
    place->root_length = strlen(root);
    if (is_starters_resolver_file(text))
        place->is_unknown = place->is_descriptor = true;

    rest.links_followed = 0;
    rest.next = &rest.text[sizeof rest.text - 1];
    *rest.next = '\0';
    result = result ?: put_before(&rest, text);
    while (result == 0 && *rest.next && !place->is_unknown) {
        /* A working directory may lie outside the root. */
        if (!starts_with(place->path, root))
            place->root_length = 0;
        note_temporary(place);
        result = step(place, &rest, root, follow);
    }
    note_temporary(place);
    if (!starts_with(place->path, root))
        place->root_length = 0;
    if (place->length == 0)
        memcpy(place->path, "/", 2);
    return result;
}
