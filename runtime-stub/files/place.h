/* Where a path leads, and who serves it. This is worked out inside, from the path's text, the
 * tracked directories and the image's symbolic links: the host's view is not to be believed. */
#pragma once
#include <linux/landlock.h>

#include "files/descriptors.h"
#include "marshal/subjects.h"

/* The modes of access(2). */
#define MAY_EXECUTE 1
#define MAY_WRITE 2
#define MAY_READ 4

struct place {
    /* Set by place_find. */
    const struct catalog_entry *nearest; /* the deepest entry on the way */
    size_t nearest_length;               /* of its path */
    size_t length;                       /* of `path`, but 0 for the root */
    size_t root_length;                  /* of the part that a chroot hides */
    bool wants_directory;                /* the text ends with a slash or a dot */
    bool is_relative_to_root;            /* the text is relative, and the working directory is / */
    bool is_redirected;  /* it leads through something that the host does not have */
    bool is_unknown;     /* it starts at an inherited directory, or is too long to keep */
    bool is_descriptor;  /* /dev/fd/N or the like, for one of the host's descriptors */
    int source;          /* that N if it is served inside, or -1 */
    bool sees_all_files; /* not only the visible ones; the caller may set it too */

    bool is_being_opened; /* set by the caller */

    /* Set by place_classify. */
    const struct file_operations *operations; /* NULL for the host's */
    const struct catalog_entry *entry;        /* even for the host's, in case it has no such file */
    const struct path_rule *rule;

    char path[PATH_CAPACITY];
};

/* Whether the image alone says what lies at and below an entry, for every caller. */
static inline bool is_complete(const struct catalog_entry *entry) {
    return entry->flags & ENTRY_VISIBLE && (entry->flags & ENTRY_COMPLETE || !S_ISDIR(entry->mode));
}

/* A Landlock ruleset, or a copy of one that binds a thread; see threads/landlock.c. */
struct landlock {
    const struct landlock *outer;
    uint64_t handled, size;
    char rules[]; /* each is a byte of rights, and a path, which is empty for the root */
};

bool landlock_allows(const char *path, unsigned rights);

/* Both return 0 or an errno. */
long place_find(struct place *place, int directory, const char *text, bool follow);
/* Applies the policy, and reports a refusal. */
long place_classify(struct place *place, bool changes);

/* The image's entry for the very place, visible or not, or NULL. */
const struct catalog_entry *place_entry(const struct place *place);

/* Replaces a redirected path with the absolute one that the host knows. Any other path is sent as
 * the program wrote it. */
void place_prepare_for_host(const struct place *place, struct path_subject *subject);

/* Sends a call whose path is argument `path_index`; a directory before it is replaced too. */
long place_forward(const struct place *place, struct path_subject *subject, uint64_t number,
                   const uint64_t arguments[6], unsigned path_index);

/* If the host said ENOENT and the image has the path, gives the place to the image. True if so. */
bool place_fall_back(struct place *place, long host_result);

/* A file that is not open yet, or NULL when memory has run out. */
struct file *place_file(const struct place *place, int flags);

/* Only a rule that names a made-up file, or a directory of its type, makes it absent. One for all
 * of / or /dev does not. */
bool made_up_file_is_absent(const struct file_operations *type, const char *path);

/* Gives the path that a directory has now; see hooks.h. A stored one is found after a
 * rename only if it was noted before. */
long locate_directory(struct file *directory, int fd, char path[PATH_CAPACITY]);
long note_directory(struct file *directory, int fd);

static inline bool is_dot_name(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* Whether a stored type may serve a path below the directory. */
bool stored_files_lie_below(const char *directory);

/* A stale link is a closed descriptor's, or leads to a stored file that has lost its name. */
enum link_kind { NOT_A_LINK, LINK_OF_HOST, LINK_INSIDE, LINK_TO_UNKNOWN, LINK_STALE };

/* The links of /proc/self and /dev/fd. A target is absolute, whatever the root. */
enum link_kind proc_link(const char *path, char target[PATH_CAPACITY]);
/* The descriptor that such a link stands for, or -1. */
int descriptor_named(const char *path);
/* What follows /proc/self/ or one of its other names, or NULL. */
const char *proc_self_name(const char *path);

/* The dynamic linker gets the image's files where the program gets the host's. */
bool caller_is_linker(void);
bool caller_may_be_linker(int open_flags);

/* The runtime's own openat, for reading. The policy applies. */
long open_place(struct place *place, struct path_subject *subject, int flags);
/* For a linker's open of a path at which the image has no code. Reports a refusal. */
long open_library(struct place *place, struct path_subject *subject, int flags);
/* If the open file is a copy of a measured object, ties the descriptor to that, and is true. */
bool tie_to_original(int fd, struct place *place, int flags);

/* The measured code that a file, open at the place, is a copy of; or NULL. If links of the host's
 * led to the very path of such code, the place moves there. */
enum code_use { TO_MAP, TO_LOAD, TO_EXECUTE };
const struct catalog_entry *find_original(int fd, struct place *place, enum code_use use);

/* For PROT_EXEC on a file that was not opened as code of the image; `file` may be NULL. Sets *entry
 * if the image has code at its path, or with its bytes. Reports a refusal. */
long find_code_to_map(const struct file *file, int fd, const struct catalog_entry **entry);
