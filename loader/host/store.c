#include "host/store.h"

#include <asm/stat.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/mman.h>

#include "host/hidden_descriptors.h"

#define REMEMBERED_BLOBS 1024

struct stored_blob {
    uint8_t root[ROOT_SIZE];
    long address;
    uint64_t size;
};

/* A fork child inherits these mappings, but its new enclave asks for each blob again. Remembering
 * them avoids a second mapping. */
static struct {
    struct lock lock;
    size_t count;
    struct stored_blob blobs[REMEMBERED_BLOBS];
} mapped;

void store_open(const char *image_path) {
    /* The store is named relative to the real image, not to a symbolic link to it. */
    char link[32];
    char real_path[PATH_MAX] = {};
    format(link, sizeof link, "/proc/self/fd/%d", image_descriptor());
    if (host_syscall(__NR_readlink, link, real_path, sizeof real_path - 1) > 0) {
        image_path = real_path;
    }
    size_t folder_size = strlen(image_path);
    while (folder_size > 0 && image_path[folder_size - 1] != '/') {
        folder_size--;
    }
    char path[PATH_MAX];
    format(path, sizeof path, "%.*s%.*s", (int)folder_size, image_path,
           (int)MIN(image.trailer.store.size, PATH_MAX),
           (const char *)image_part(image.trailer.store));
    long result = host_syscall(__NR_open, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (result >= 0) {
        result = hidden_adopt(HIDDEN_STORE, (int)result);
    }
    if (result < 0) {
        fail("%s: cannot open its store %s: %s; move or copy the batch's folder as a whole",
             image.name, path, error_text(result));
    }
}

static void name_blob(char name[2 * ROOT_SIZE + 1], const uint8_t root[ROOT_SIZE]) {
    for (size_t i = 0; i < ROOT_SIZE; i++) {
        format(name + 2 * i, sizeof "ff", "%02x", root[i]);
    }
}

static long map_file(void *argument) {
    struct stored_blob *blob = argument;
    char name[2 * ROOT_SIZE + 1];
    name_blob(name, blob->root);
    long fd = hidden_call(__NR_openat, HIDDEN_STORE, (uint64_t)name, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) {
        return fd;
    }
    struct stat status = {};
    host_syscall(__NR_fstat, fd, &status);
    blob->size = status.st_size;
    /* An empty blob needs an address too. */
    long address = host_syscall(__NR_mmap, 0, MAX(blob->size, 1), PROT_READ, MAP_PRIVATE, fd, 0);
    host_syscall(__NR_close, fd);
    return address;
}

static struct stored_blob find_blob(const uint8_t root[ROOT_SIZE]) {
    for (size_t i = 0; i < mapped.count; i++) {
        if (memcmp(mapped.blobs[i].root, root, ROOT_SIZE) == 0) {
            return mapped.blobs[i];
        }
    }
    struct stored_blob blob = {};
    memcpy(blob.root, root, ROOT_SIZE);
    blob.address = with_spare_descriptors(map_file, &blob);
    /* A failure ends only this process, and another may share its memory or have forked since. */
    if (blob.address >= 0 && mapped.count < REMEMBERED_BLOBS) {
        mapped.blobs[mapped.count] = blob;
        __atomic_store_n(&mapped.count, mapped.count + 1, __ATOMIC_RELEASE);
    }
    return blob;
}

long store_map_blob(const uint8_t root[ROOT_SIZE], uint64_t size) {
    lock_acquire(&mapped.lock);
    struct stored_blob blob = find_blob(root);
    lock_release(&mapped.lock);
    if (blob.address < 0 || blob.size < size) {
        char name[2 * ROOT_SIZE + 1];
        name_blob(name, root);
        fail("%s: cannot read %s in its store: %s; run `sgxrewrite batch` again", image.name, name,
             blob.address < 0 ? error_text(blob.address) : "it is cut short");
    }
    return blob.address;
}

void store_after_fork(void) {
    mapped.lock = (struct lock){};
}
