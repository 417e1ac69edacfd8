#include "enclave/store.h"

#include <asm/stat.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <linux/mman.h>

#include "enclave/image.h"
#include "host/hidden_descriptors.h"

#define ROOT_SIZE 32
#define REMEMBERED_BLOBS 1024

/* Mappings outlive a fork, though the child's enclave knows nothing of them. */
static struct {
    struct lock lock;
    size_t count;
    struct {
        uint8_t root[ROOT_SIZE];
        long address;
    } blobs[REMEMBERED_BLOBS];
} mapped;

void store_open(const char *image_path) {
    /* The link gives the real path, wherever a symbolic link to the image was put. */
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

static long map_file(void *name) {
    long fd =
        host_syscall(__NR_openat, hidden_descriptor(HIDDEN_STORE), name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return fd;
    }
    struct stat status = {};
    host_syscall(__NR_fstat, fd, &status);
    /* An empty blob needs an address too. */
    long address =
        host_syscall(__NR_mmap, 0, MAX(status.st_size, 1), PROT_READ, MAP_PRIVATE, fd, 0);
    host_syscall(__NR_close, fd);
    return address;
}

static long map_new_blob(const uint8_t root[ROOT_SIZE]) {
    char name[2 * ROOT_SIZE + 1];
    for (size_t i = 0; i < ROOT_SIZE; i++) {
        format(name + 2 * i, 3, "%02x", root[i]);
    }
    long address = with_spare_descriptors(map_file, name);
    if (address < 0) {
        fail("%s: cannot read %s in its store: %s; run `sgxrewrite batch` again", image.name, name,
             error_text(address));
    }
    if (mapped.count < REMEMBERED_BLOBS) {
        memcpy(mapped.blobs[mapped.count].root, root, ROOT_SIZE);
        mapped.blobs[mapped.count].address = address;
        __atomic_store_n(&mapped.count, mapped.count + 1, __ATOMIC_RELEASE);
    }
    return address;
}

long store_map_blob(const uint8_t root[ROOT_SIZE]) {
    lock_acquire(&mapped.lock);
    size_t i = 0;
    while (i < mapped.count && memcmp(mapped.blobs[i].root, root, ROOT_SIZE) != 0) {
        i++;
    }
    long address = i < mapped.count ? mapped.blobs[i].address : map_new_blob(root);
    lock_release(&mapped.lock);
    return address;
}

void store_after_fork(void) {
    mapped.lock = (struct lock){};
}
