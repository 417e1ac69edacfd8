#include "host/temporary_ways.h"

#include <linux/limits.h>
#include <linux/stat.h>

#include "enclave/image_policy.h"
#include "host/store.h"
#include "host/temporary_folder.h"

/* Its hashes have not been checked yet. A damaged one is the runtime's to report. */
struct catalog {
    const char *bytes;
    uint64_t size;
};

/* Whether `path` lies in a temporary directory, and now exists there. */
static bool make_way(const char *path) {
    char host_path[PATH_MAX];
    size_t length = temporary_path_on_host(host_path, sizeof host_path, path);
    if (!length || length >= sizeof host_path) {
        return false;
    }
    long result = host_syscall(__NR_mkdir, host_path, 0700);
    return result == -EEXIST || (result ?: host_syscall(__NR_chmod, host_path, 0755)) == 0;
}

static void make_parents(const char *path) {
    for (const char *end = path; *end; end++) {
        if (*end == '/') {
            char parent[PATH_MAX];
            format(parent, sizeof parent, "%.*s", (int)(end - path), path);
            make_way(parent);
        }
    }
}

static bool leads_to_temporary_directory(const char *path) {
    const struct path_rule *rule = path_rules;
    while (rule < path_rules_end && !(is_temporary(rule) && lies_in(rule_path(rule), path))) {
        rule++;
    }
    return rule < path_rules_end;
}

/* `path` names the directory at `index`, and has `length` bytes. */
static void make_ways_below(struct catalog catalog, uint64_t index, char path[PATH_MAX],
                            size_t length) {
    const struct catalog_entry *entries = (const void *)catalog.bytes;
    uint64_t first = entries[index].first_child,
             end = MIN(first + entries[index].child_count, catalog.size / sizeof *entries);
    for (uint64_t i = MAX(first, index + 1); i < end; i++) {
        const struct catalog_entry *child = &entries[i];
        if (!S_ISDIR(child->mode) || child->parent != index || child->name >= catalog.size) {
            continue;
        }
        int most = (int)MIN(catalog.size - child->name, NAME_MAX);
        size_t longer = length + format(path + length, PATH_MAX - length, "/%.*s", most,
                                        catalog.bytes + child->name);
        /* The image itself serves a complete directory. */
        bool is_way = !(child->flags & ENTRY_COMPLETE) && make_way(path);
        if (longer < PATH_MAX - 1 && (is_way || leads_to_temporary_directory(path))) {
            make_ways_below(catalog, i, path, longer);
        }
    }
}

static const char *find_catalog(const struct blob *blob) {
    if (image.trailer.flags & IMAGE_THIN) {
        return (const char *)store_map_blob(blob->root, blob->size);
    }
    const uint64_t *offsets = image_part(image.trailer.blob_table);
    bool is_whole = image.trailer.blob_table.size && lies_in_image_file(offsets[0], blob->size);
    return is_whole ? (const char *)image.bytes + offsets[0] : NULL;
}

void temporary_ways_create(void) {
    if (!temporary_names.outer) {
        return;
    }
    for (const struct path_rule *rule = path_rules; rule < path_rules_end; rule++) {
        if (rule->protection != PATH_ABSENT) {
            make_parents(rule_path(rule));
        }
    }
    make_parents(fixed_working_directory());
    make_way(fixed_working_directory());
    struct catalog catalog = {find_catalog(&image_manifest->catalog), image_manifest->catalog.size};
    if (catalog.bytes) {
        make_ways_below(catalog, 0, (char[PATH_MAX]){}, 0);
    }
}
