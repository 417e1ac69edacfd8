/* Operations on the names in a thread's own tree. There are few names, so that they collide. Paths
 * start at open directories, which are renamed and removed like any other. */
#include "tester.h"

#include <dirent.h>

struct path {
    char text[16];
    struct handle *base;
};

#define AT(path) (path).base->fd[side], (path).text
#define SHOWN(path) (path).base - directories, (path).text

/* A path leads to this kind of thing more often than by chance. */
enum wish { ANYTHING = -1, NOTHING = 0, A_FILE = S_IFREG, A_DIRECTORY = S_IFDIR, A_LINK = S_IFLNK };

static void random_text(char *text) {
    for (long parts = PICK(1, 1, 1, 2, 2, 3); parts--;) {
        *text++ = 'a' + below(5);
        *text++ = parts ? '/' : 0;
    }
}

static struct path random_path(enum wish wish) {
    struct path path;
    for (int tries = one_in(10) ? 1 : 12; tries--;) {
        path.base = &directories[below(DIRECTORIES)];
        random_text(path.text);
        struct stat status;
        if (!fstatat(path.base->fd[PLAIN], path.text, &status, AT_SYMLINK_NOFOLLOW)) {
            if (wish == ANYTHING || (int)(status.st_mode & S_IFMT) == wish)
                break;
        } else if (wish == NOTHING && errno == ENOENT && strlen(path.text) <= 3) {
            break;
        }
    }
    return path;
}

/* POSIX does not say whether a removed directory still has its ".". */
static bool is_removed(const struct handle *directory) {
    return plain_status(directory->fd[PLAIN]).st_nlink == 0;
}

/* Nor does it say which error a call gives if there is a fault in each of its paths. */
static bool are_both_bad(struct path from, struct path to, int flags) {
    struct stat status;
    if (!fstatat(from.base->fd[PLAIN], from.text, &status, flags))
        return false;
    return fstatat(to.base->fd[PLAIN], to.text, &status, AT_SYMLINK_NOFOLLOW) < 0;
}

void open_file(struct handle *file) {
    int flags = PICK(O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY);
    flags |= one_in(8) * O_APPEND;
    flags |= one_in(40) * O_DSYNC;
    flags |= one_in(8) * O_NOFOLLOW;
    flags |= PICK(0, 0, 0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC, O_TMPFILE);
    struct path path = random_path(flags & O_EXCL || one_in(8) ? NOTHING : A_FILE);
    if (flags & O_TMPFILE) {
        if (is_removed(path.base))
            return;
        strcpy(path.text, ".");
    }
    note("open %td:%s as file %td, flags %#o", SHOWN(path), file - files, flags);
    if (OPEN_BOTH(file, openat(AT(path), flags, 0644)) &&
        S_ISDIR(plain_status(file->fd[PLAIN]).st_mode))
        close_both(file);
}

/* The first thread's last directory is the process's working directory, on the tested side. */
static void replace_directory(struct handle *directory, struct handle opened) {
    if (thread_number == 0 && directory == &directories[DIRECTORIES - 1]) {
        REQUIRE(!fchdir(opened.fd[TESTED]) && !close(opened.fd[TESTED]));
        opened.fd[TESTED] = AT_FDCWD;
        if (directory->is_open)
            close(directory->fd[PLAIN]);
    } else {
        close_both(directory);
    }
    *directory = opened;
}

/* Directory 0 is always the thread's top one. */
static void return_to_the_top(void) {
    for (int index = 1; index < DIRECTORIES; index++) {
        struct handle opened;
        REQUIRE(OPEN_BOTH(&opened, dup(directories[0].fd[side])));
        replace_directory(&directories[index], opened);
    }
}

void open_directories(const int tops[2]) {
    char name[] = {'0' + thread_number, 0};
    REQUIRE(!BOTH(mkdirat(tops[side], name, 0755)));
    REQUIRE(OPEN_BOTH(&directories[0], openat(tops[side], name, O_RDONLY | O_DIRECTORY)));
    return_to_the_top();
}

static void open_directory(void) {
    struct path path = random_path(A_DIRECTORY);
    struct handle opened, *directory = &directories[1 + below(DIRECTORIES - 1)];
    int flags = O_DIRECTORY | (one_in(4) ? O_PATH : O_RDONLY);
    note("open %td:%s as directory %td, flags %#o", SHOWN(path), directory - directories, flags);
    if (OPEN_BOTH(&opened, openat(AT(path), flags)))
        replace_directory(directory, opened);
}

static void make_directory(void) {
    struct path path = random_path(NOTHING);
    note("mkdir %td:%s", SHOWN(path));
    BOTH(mkdirat(AT(path), 0755));
}

static void remove_name(void) {
    int flags = one_in(3) ? AT_REMOVEDIR : 0;
    struct path path = random_path(flags ? A_DIRECTORY : PICK(A_FILE, A_LINK));
    note("%s %td:%s", flags ? "rmdir" : "unlink", SHOWN(path));
    BOTH(unlinkat(AT(path), flags));
}

static void rename_some(void) {
    int flags = PICK(0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_EXCHANGE);
    struct path from = random_path(PICK(ANYTHING, A_DIRECTORY));
    struct path to = random_path(flags == RENAME_EXCHANGE ? ANYTHING : PICK(ANYTHING, NOTHING));
    if (are_both_bad(from, to, AT_SYMLINK_NOFOLLOW))
        return;
    note("rename %td:%s to %td:%s, flags %d", SHOWN(from), SHOWN(to), flags);
    BOTH(renameat2(AT(from), AT(to), flags));
}

static void link_by_name(void) {
    struct path from = random_path(PICK(A_FILE, A_FILE, A_LINK)), to = random_path(NOTHING);
    int flags = one_in(3) ? AT_SYMLINK_FOLLOW : 0;
    if (are_both_bad(from, to, flags ? 0 : AT_SYMLINK_NOFOLLOW))
        return;
    note("link %td:%s as %td:%s, flags %#x", SHOWN(from), SHOWN(to), flags);
    BOTH(linkat(AT(from), AT(to), flags));
}

static void link_by_descriptor(void) {
    struct handle *file = random_file();
    struct path to = random_path(NOTHING);
    char paths[2][32];
    EACH_SIDE sprintf(paths[side], "/proc/self/fd/%d", file->fd[side]);
    note("link file %td as %td:%s", file - files, SHOWN(to));
    BOTH(linkat(AT_FDCWD, paths[side], AT(to), AT_SYMLINK_FOLLOW));
}

static void make_symbolic_link(void) {
    struct path path = random_path(NOTHING);
    char target[16];
    random_text(target);
    note("symlink %td:%s to %s", SHOWN(path), target);
    BOTH(symlinkat(target, AT(path)));
}

static void same_target(const struct handle *base, const char *name) {
    long size = BOTH(readlinkat(base->fd[side], name, buffers[side], PAGE));
    same_bytes(buffers[PLAIN], buffers[TESTED], size);
}

static void describe_path(void) {
    struct path path = random_path(ANYTHING);
    int flags = one_in(2) ? AT_SYMLINK_NOFOLLOW : 0;
    struct stat status[2];
    note("stat and readlink %td:%s, flags %#x", SHOWN(path), flags);
    if (!BOTH(fstatat(AT(path), &status[side], flags)))
        same_status(status);
    same_target(path.base, path.text);
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
}

enum depth { NAMES_ONLY, ALL_BELOW, ALL_BELOW_THEN_REMOVE };

static void same_listing(const struct handle *directory, enum depth depth);

static void same_entry(const struct handle *directory, const char *name, enum depth depth) {
    struct stat status[2];
    struct handle child;
    note("compare %s", name);
    REQUIRE(!BOTH(fstatat(directory->fd[side], name, &status[side], AT_SYMLINK_NOFOLLOW)));
    same_status(status);
    bool is_directory = S_ISDIR(status[PLAIN].st_mode);
    if (S_ISLNK(status[PLAIN].st_mode)) {
        same_target(directory, name);
    } else {
        REQUIRE(OPEN_BOTH(&child, openat(directory->fd[side], name, O_RDONLY)));
        is_directory ? same_listing(&child, depth) : same_content(&child);
        close_both(&child);
    }
    if (depth == ALL_BELOW_THEN_REMOVE)
        REQUIRE(!BOTH(unlinkat(directory->fd[side], name, is_directory ? AT_REMOVEDIR : 0)));
}

static void same_listing(const struct handle *directory, enum depth depth) {
    struct dirent **entries[2];
    long count = BOTH(scandirat(directory->fd[side], ".", &entries[side], is_child, alphasort));
    for (long index = 0; index < count; index++) {
        struct dirent *plain = entries[PLAIN][index], *tested = entries[TESTED][index];
        same_bytes(plain->d_name, tested->d_name, strlen(plain->d_name) + 1);
        REQUIRE(tested->d_type == plain->d_type || tested->d_type == DT_UNKNOWN);
        if (depth != NAMES_ONLY)
            same_entry(directory, plain->d_name, depth);
        free(plain), free(tested);
    }
    if (count >= 0)
        EACH_SIDE free(entries[side]);
}

static void list(void) {
    struct handle *directory = &directories[below(DIRECTORIES)];
    note("list directory %td", directory - directories);
    if (!is_removed(directory))
        same_listing(directory, NAMES_ONLY);
}

void same_trees(bool then_remove) {
    note("compare the trees%s", then_remove ? ", and remove them" : "");
    same_listing(&directories[0], then_remove ? ALL_BELOW_THEN_REMOVE : ALL_BELOW);
    if (then_remove)
        return_to_the_top();
}

const struct operation name_operations[] = {
    {open_directory, 12},    {make_directory, 12},
    {remove_name, 25},       {rename_some, 35},
    {link_by_name, 8},       {link_by_descriptor, 8},
    {describe_path, 20},     {list, 8},
    {make_symbolic_link, 6}, {},
};
