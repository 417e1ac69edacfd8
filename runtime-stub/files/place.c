/* Decides who serves a path. */
#include "files/place.h"

#include "policy/policy.h"

/* Made up for a directory that the image lacks, if a rule of the manifest names a path below it. */
static const struct catalog_entry bare_directory = {.mode = S_IFDIR | 0755,
                                                    .content.reserved = UINT32_MAX};

static bool image_decides(const struct place *place) {
    /* Under `locked`, not even an allowed tree puts the host's file in the place of the image's. */
    if (place->entry)
        return place->sees_all_files || is_complete(place->entry) ||
               (policy_has(POLICY_LOCKED) && !S_ISDIR(place->entry->mode));
    return is_complete(place->nearest) &&
           !(place->rule && place->rule->length > place->nearest_length);
}

bool made_up_file_is_absent(const struct file_operations *type, const char *path) {
    const struct path_rule *rule = policy_path_rule(path);
    return rule && rule->protection == PATH_ABSENT && !current_process()->runs_starter &&
           type->serves(policy_data(rule->path), NULL);
}

static const struct file_operations *type_serving(const struct place *place) {
    const char *path = place->path + place->root_length;
    const struct file_operations *const *type = file_types;
    while (*type && !(*type)->serves(path, place->rule))
        type++;
    /* The image has no entry there, so it says that there is no such file. */
    return *type && made_up_file_is_absent(*type, path) ? &measured_operations : *type;
}

/* A new reference to the file without a name that the path leads to, or NULL. */
static struct file *nameless_source(const struct place *place) {
    SCOPED_FILE(file) = descriptor_file_inside(place->source);
    return file && file->operations->adopt ? file_retain(file) : NULL;
}

bool stored_files_lie_below(const char *directory) {
    return policy_has_rule_below(directory, 1 << PATH_ENCRYPTED);
}

long locate_directory(struct file *directory, int fd, char path[PATH_CAPACITY]) {
    memcpy(path, directory->path, strlen(directory->path) + 1);
    return current_files()->has_stored_files ? encrypted_locate(directory, fd, path) : 0;
}

long note_directory(struct file *directory, int fd) {
    char unused[PATH_CAPACITY];
    locate_directory(directory, fd, unused);
    return 0;
}

static void supply_directory(struct place *place) {
    if (!place->entry &&
        (policy_has_rule_below(place->path, PRESENT_PATHS) || !strcmp(place->path, "/dev")))
        place->entry = &bare_directory;
}

static long classify_unnamed(struct place *place, bool changes) {
    if (policy_has(POLICY_ANY_FILE) || place->is_descriptor)
        return 0;
    if (!changes)
        supply_directory(place);
    /* While learning, a directory shows the host's files, so that the run finds all it needs. */
    if (place->entry && !changes && !(policy()->learning_log && S_ISDIR(place->entry->mode))) {
        place->operations = &measured_operations;
        return 0;
    }
    if (refuse(changes                  ? REFUSED_WRITE
               : place->is_being_opened ? REFUSED_READ
                                        : REFUSED_LOOK,
               place->path))
        return 0;
    if (place->is_relative_to_root)
        refuse(REFUSED_RELATIVE_PATH, NULL);
    return -EACCES;
}

static long classify_unknown(const struct place *place, bool changes) {
    if (place->is_descriptor)
        return 0;
    if (place->is_redirected || (place->rule && place->rule->protection != PATH_ALLOWED))
        return -ENAMETOOLONG;
    const struct path_rule *of_root = policy_path_rule("/");
    if (policy_has(POLICY_ANY_FILE) || (of_root && of_root->protection == PATH_ALLOWED))
        return 0;
    return refuse(changes ? REFUSED_WRITE : REFUSED_READ, "/") ? 0 : -EACCES;
}

long place_classify(struct place *place, bool changes) {
    place->entry = place_entry(place);
    place->rule = policy_path_rule(place->path);
    if (place->is_unknown)
        return classify_unknown(place, changes);
    SCOPED_FILE(source) = nameless_source(place);
    place->operations = source ? source->operations : NULL;
    if (place->operations)
        return 0;
    if (image_decides(place)) {
        place->operations = &measured_operations;
        return 0;
    }
    place->operations = type_serving(place);
    if (place->operations)
        return 0;
    if (!place->rule)
        return classify_unnamed(place, changes);

    if (place->rule->protection == PATH_ABSENT && !place->is_descriptor) {
        supply_directory(place);
        place->operations = &measured_operations;
    }
    return 0;
}

bool place_fall_back(struct place *place, long host_result) {
    if (host_result != -ENOENT || !place->entry)
        return false;
    place->operations = &measured_operations;
    return true;
}

void place_prepare_for_host(const struct place *place, struct path_subject *subject) {
    /* The host cannot follow our links, not even one that leads to /dev/stdout. */
    if (!place->is_redirected || (place->is_unknown && !place->is_descriptor))
        return;
    format(subject->text, PATH_CAPACITY, "%s%s", place->path + place->root_length,
           place->wants_directory ? "/" : "");
    subject->directory = AT_FDCWD;
}

long place_forward(const struct place *place, struct path_subject *subject, uint64_t number,
                   const uint64_t arguments[6], unsigned path_index) {
    place_prepare_for_host(place, subject);
    uint64_t sent[6];
    memcpy(sent, arguments, sizeof sent);
    sent[0] = subject->directory;
    sent[path_index] = (uint64_t)subject->text;
    return forward_syscall_with(number, sent,
                                FORWARD_UNHOOKED | FORWARD_RUNTIME_POINTER(path_index));
}

struct file *place_file(const struct place *place, int flags) {
    SCOPED_FILE(source) = nameless_source(place);
    bool has_lost_source = place->operations && place->operations->adopt && !source;
    struct file *file = has_lost_source ? NULL : file_create(place->path, place->operations);
    if (file) {
        file->flags = flags;
        file->entry = place->entry;
        file->rule = place->rule;
    }
    if (file && source && source->operations == file->operations)
        file->operations->adopt(file, source);
    return file;
}

const char *host_path_of(const char *path) {
    SCOPED_FILE(root) = directory_get(&current_files()->root);
    size_t hidden = root && starts_with(path, root->path) ? strlen(root->path) : 0;
    if (hidden && !path[hidden])
        return "/";
    return path[hidden] == '/' ? path + hidden : path;
}
