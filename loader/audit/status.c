#include "audit/status.h"

#include <asm/stat.h>
#include <asm/statfs.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <linux/stat.h>

#include "audit/advice.h"
#include "audit/descriptors.h"
#include "audit/files.h"
#include "base/folders.h"

#define SECTOR_SIZE 512
#define TYPE_SHIFT 12 /* from a mode to an entry's type */
#define MADE_UP_BLOCKS (1LL << 28)
#define OWNER_ONLY 0600

struct advised_status {
    uint64_t device, inode;
    uint32_t permissions, user, group, reserved;
    uint64_t times[6];
};

static void mirror(struct stat *status) {
    struct advised_status given = {status->st_dev, status->st_ino, status->st_mode & ~S_IFMT,
                                   status->st_uid, .group = status->st_gid};
    memcpy(given.times, &status->st_atime, sizeof given.times);
    advised_bytes(ADVICE_STATUS, &given, sizeof given);
    bool is_folder = S_ISDIR(status->st_mode);
    long size = is_folder ? (long)PAGE_SIZE : status->st_size;
    *status = (struct stat){
        .st_dev = given.device,
        .st_ino = given.inode,
        .st_nlink = is_folder ? 1 : status->st_nlink,
        .st_mode = (status->st_mode & S_IFMT) | (given.permissions & 07777),
        .st_uid = given.user,
        .st_gid = given.group,
        .st_size = size,
        .st_blksize = PAGE_SIZE,
        .st_blocks = (size + SECTOR_SIZE - 1) / SECTOR_SIZE,
    };
    memcpy(&status->st_atime, given.times, sizeof given.times);
}

static long made_up_status(int fd, struct stat *status) {
    const struct description *description = description_of(fd);
    if (description->kind == CLOSED) {
        return -EBADF;
    }
    unsigned type = description->family ? S_IFSOCK : S_IFIFO;
    if (description->kind != STANDARD_STREAM && !description->family) {
        host_syscall(__NR_fstat, fd, status);
        type = status->st_mode & S_IFMT;
    }
    *status = (struct stat){
        .st_ino = fd + 1, .st_nlink = 1, .st_mode = type | OWNER_ONLY, .st_blksize = PAGE_SIZE};
    return 0;
}

CALL(status) {
    const uint64_t *given = call->arguments;
    bool has_directory = call->number == __NR_newfstatat;
    uint64_t named = call->number == __NR_fstat ? 0 : given[has_directory];
    const char *path = is_staged(named) ? (const char *)named : "";
    struct stat *status = (struct stat *)given[1 + has_directory];
    int fd = has_directory || call->number == __NR_fstat ? (int)given[0] : AT_FDCWD;
    if (!is_staged((uint64_t)status)) {
        return -EFAULT;
    }
    if (fd != AT_FDCWD && path[0] != '/' && description_of(fd)->kind != FILE_OR_FOLDER) {
        return *path ? -ENOTDIR : made_up_status(fd, status);
    }
    long result =
        is_mirrored(path) ? same_in_both(call->number, path, run_for_real(call)) : -ENOENT;
    if (result == 0) {
        mirror(status);
    }
    return result;
}

CALL(file_system) {
    const char *path = (const char *)call->arguments[0];
    bool has_path = call->number == __NR_statfs;
    if (!is_staged(call->arguments[1]) || (has_path && !is_staged(call->arguments[0]))) {
        return -EFAULT;
    }
    long result = has_path && !is_mirrored(path)
                      ? -ENOENT
                      : same_in_both(call->number, has_path ? path : NULL, run_for_real(call));
    *(struct statfs *)call->arguments[1] = (struct statfs){
        .f_type = EXT4_SUPER_MAGIC,
        .f_bsize = PAGE_SIZE,
        .f_blocks = MADE_UP_BLOCKS,
        .f_bfree = MADE_UP_BLOCKS,
        .f_bavail = MADE_UP_BLOCKS,
        .f_files = MADE_UP_BLOCKS,
        .f_ffree = MADE_UP_BLOCKS,
        .f_namelen = NAME_MAX,
        .f_frsize = PAGE_SIZE,
    };
    return result;
}

static bool collect_name([[maybe_unused]] int folder, const char *name, void *names) {
    char *copy = memcpy(heap_allocate(strlen(name) + 1), name, strlen(name));
    *(char **)bytes_extend(names, sizeof copy) = copy;
    return false;
}

/* Shell's sort. */
static void sort_names(char **names, size_t count) {
    for (size_t gap = count / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (size_t i = gap; i < count; i++) {
            char *name = names[i];
            size_t at = i;
            for (; at >= gap && strcmp(names[at - gap], name) > 0; at -= gap) {
                names[at] = names[at - gap];
            }
            names[at] = name;
        }
    }
}

/* An entry's inode number is only its place in the listing. */
static void add_entry(struct byte_queue *listing, int folder, const char *name, uint64_t place) {
    struct stat status = {};
    host_syscall(__NR_newfstatat, folder, name, &status, AT_SYMLINK_NOFOLLOW);
    size_t size = round_up(offsetof(struct directory_entry, name) + strlen(name) + 1, 8);
    struct directory_entry *entry = memset(bytes_extend(listing, size), 0, size);
    entry->inode = entry->next = place;
    entry->size = size;
    entry->type = (status.st_mode & S_IFMT) >> TYPE_SHIFT;
    memcpy(entry->name, name, strlen(name));
}

static long take_listing(int fd, struct description *folder) {
    long own = host_syscall(__NR_openat, fd, ".", O_RDONLY | O_DIRECTORY);
    if (own < 0) {
        return own;
    }
    struct byte_queue found = {};
    collect_name(fd, ".", &found);
    collect_name(fd, "..", &found);
    visit_folder((int)own, collect_name, &found);
    host_syscall(__NR_close, own);
    char **names = (char **)bytes_of(&found);
    size_t count = found.size / sizeof *names;
    sort_names(names, count);
    for (size_t i = 0; i < count; i++) {
        add_entry(&folder->listing, fd, names[i], i + 1);
        heap_release(names[i]);
    }
    heap_release(found.room);
    folder->is_listed = true;
    return 0;
}

CALL(list) {
    struct description *folder = description_of(call->arguments[0]);
    if (folder->kind != FILE_OR_FOLDER || !is_staged(call->arguments[1])) {
        return folder->kind == CLOSED ? -EBADF : -ENOTDIR;
    }
    long error = folder->is_listed ? 0 : take_listing((int)call->arguments[0], folder);
    size_t size = 0;
    while (size < folder->listing.size) {
        const struct directory_entry *entry = (const void *)(bytes_of(&folder->listing) + size);
        if (size + entry->size > (uint32_t)call->arguments[2]) {
            error = size ? 0 : -EINVAL;
            break;
        }
        size += entry->size;
    }
    memcpy((void *)call->arguments[1], bytes_of(&folder->listing), size);
    bytes_drop(&folder->listing, size);
    return same_in_both(call->number, NULL, error ?: (long)size);
}
