/* A shared mapping is a private copy. A page whose hash has changed is written back to the file. */
#include "filesystems/encrypted/mappings.h"

#include "boundary/arena.h"
#include "boundary/report.h"
#include "files/descriptors.h"
#include "files/replacing.h"
#include "filesystems/encrypted/host.h"
#include "marshal/program_memory.h"
#include "memory/shared_copies.h"
#include "state/process.h"

#define RUN_PAGES 64

struct page_record {
    uint8_t hash[15]; /* of what the file holds */
    bool is_mapped;
};

struct shared_mapping {
    struct shared_copy copy;
    uint64_t offset;
    bool is_writable;
    /* The program may close its descriptor, so the file is found again by its path. */
    struct file *origin;
    struct open_file file;
    char host_path[PATH_MAX]; /* empty once this process has removed the file */
    struct page_record pages[];
};

static long update(struct shared_copy *copy, size_t first, size_t end,
                   enum write_back_reason reason);
static void destroy(struct shared_copy *copy);

/* The list also holds the copies of other types. */
static struct shared_mapping *next_from(struct shared_copy *copy) {
    while (copy && copy->write_back != update)
        copy = copy->next;
    return (struct shared_mapping *)copy;
}

#define FOR_EACH_MAPPING(name)                                                                     \
    for (struct shared_mapping * (name) = next_from(first_shared_copy()); (name);                  \
         (name) = next_from((name)->copy.next))

/* Copies the page to `content`, records its hash, and returns whether the hash has changed. An
 * unreadable page counts as unchanged. */
static bool take_if_changed(struct shared_mapping *mapping, size_t index, uint8_t *content) {
    struct page_record *record = &mapping->pages[index];
    uint8_t hash[SHA256_SIZE];
    if (!record->is_mapped || !mapping->is_writable ||
        copy_from_program(content, mapping->copy.address + index * PAGE_SIZE, PAGE_SIZE))
        return false;
    sha256(hash, content, PAGE_SIZE);
    bool changed = memcmp(hash, record->hash, sizeof record->hash) != 0;
    memcpy(record->hash, hash, sizeof record->hash);
    return changed;
}

/* How many of its pages lie within a file of that size. */
static size_t pages_in_file(const struct shared_mapping *mapping, uint64_t file_size) {
    uint64_t size = file_size - smaller(file_size, mapping->offset);
    return smaller(mapping->copy.page_count, align_up(size, PAGE_SIZE) / PAGE_SIZE);
}

static void record_pages(struct shared_mapping *mapping) {
    uint8_t content[PAGE_SIZE] = {};
    uint8_t hash_of_zeros[SHA256_SIZE];
    sha256(hash_of_zeros, content, PAGE_SIZE);
    size_t filled = pages_in_file(mapping, mapping->file.store.header.body.size);
    for (size_t i = 0; i < mapping->copy.page_count; i++) {
        mapping->pages[i].is_mapped = true;
        memcpy(mapping->pages[i].hash, hash_of_zeros, sizeof mapping->pages[i].hash);
        if (i < filled)
            take_if_changed(mapping, i, content);
    }
}

static long claim_file(const struct file *file, int fd) {
    if (host_lock_byte(fd, F_SETLK, F_WRLCK, MAPPING_LOCK_BYTE) == 0)
        return 0;
    report("%s: another process has mapped it, and an encrypted file's pages cannot be shared; "
           "use one process, or read and write",
           file->path);
    return -EBUSY;
}

long encrypted_share(struct file *file, int fd, uint64_t address, uint64_t size, uint64_t offset) {
    size_t page_count = align_up(size, PAGE_SIZE) / PAGE_SIZE;
    bool is_writable = (file->flags & O_ACCMODE) == O_RDWR;
    struct shared_mapping *mapping =
        arena_allocate(sizeof *mapping + page_count * sizeof(struct page_record));
    long result = mapping ? 0 : -ENOMEM;
    if (result == 0 && is_writable)
        result = claim_file(file, fd);
    if (result < 0) {
        arena_free(mapping);
        return result;
    }
    mapping->copy = (struct shared_copy){NULL, address, page_count, page_count, update, destroy};
    mapping->offset = offset;

    mapping->is_writable = is_writable;
    mapping->origin = file_retain(file);
    struct stat status;
    if (host_fstat(fd, &status) < 0 || status.st_nlink)
        format(mapping->host_path, sizeof mapping->host_path, "%s", file_host_path(file));

    lock_acquire(&file->lock);
    mapping->file = *(struct open_file *)file->state;
    lock_release(&file->lock);
    mapping->file.owner = NULL; /* it uses any descriptor of the file */
    mapping->file.store.keeps_key = true;
    lock_acquire(&shared_copies_lock);
    record_pages(mapping);
    add_shared_copy(&mapping->copy);
    lock_release(&shared_copies_lock);
    return 0;
}

/* Copies bytes that were written to the file into one page of a mapping. Afterwards the page counts
 * as changed only if the program had changed it. If `old` is given, only the bytes that differ from
 * it are copied. */
static void show_write(struct shared_mapping *mapping, uint64_t position, const uint8_t *bytes,
                       const uint8_t *old, size_t size) {
    uint8_t content[PAGE_SIZE];
    size_t index = position / PAGE_SIZE;
    if (!mapping->pages[index].is_mapped)
        return;
    bool was_changed = take_if_changed(mapping, index, content);
    for (size_t start = 0, end; start < size; start = end + 1) {
        for (end = old ? start : size; end < size && bytes[end] != old[end];)
            end++;
        if (end > start)
            overwrite_program_memory(mapping->copy.address + position + start, bytes + start,
                                     end - start);
    }
    take_if_changed(mapping, index, content);
    if (was_changed)
        memset(mapping->pages[index].hash, 0, sizeof mapping->pages[index].hash);
}

/* The host chooses inode numbers, so bytes are shown only where the authenticated ids agree too. */
static bool maps_file(const struct shared_mapping *mapping, const struct open_file *file) {
    const struct key_source *own = &mapping->file.store.key_source;
    return is_same_file(mapping->file.identity, file->identity) &&
           !memcmp(own->file_id, file->store.key_source.file_id, sizeof own->file_id);
}

/* Copies a page's changes into the other mappings of that page. Otherwise writing one of those back
 * would undo them. */
static void show_to_others(struct shared_mapping *mapping, int fd, size_t index,
                           const uint8_t *content) {
    uint64_t offset = mapping->offset + index * PAGE_SIZE;
    FOR_EACH_MAPPING (other) {
        if (other == mapping || !maps_file(other, &mapping->file) ||
            offset - other->offset >= other->copy.page_count * PAGE_SIZE)
            continue;
        uint8_t old[PAGE_SIZE];
        long size = open_file_read(&mapping->file, fd, old, PAGE_SIZE, offset);
        if (size > 0)
            show_write(other, offset - other->offset, content, old, size);
    }
}

/* A mapping never makes its file longer. */
static long write_run(struct shared_mapping *mapping, int fd, const uint8_t *run, size_t first,
                      size_t count) {
    struct store *store = &mapping->file.store;
    uint64_t offset = mapping->offset + first * PAGE_SIZE;
    for (size_t i = 0; i < count; i++)
        show_to_others(mapping, fd, first + i, run + i * PAGE_SIZE);
    long result = begin_change(&mapping->file, fd);
    uint64_t end = smaller(offset + count * PAGE_SIZE, store->header.body.size);
    for (size_t done = 0; result >= 0 && offset + done < end; done += result)
        result = store_write(store, run + done, end - offset - done, offset + done);
    end_change(&mapping->file);
    if (result >= 0)
        return 0;
    for (size_t i = first; i < first + count; i++) /* so that they still count as changed */
        memset(mapping->pages[i].hash, 0, sizeof mapping->pages[i].hash);
    return result;
}

static long write_changed(struct shared_mapping *mapping, int fd, size_t first, size_t end) {
    struct open_file *file = &mapping->file;
    long result = open_file_read(file, fd, NULL, 0, 0);
    if (result < 0)
        return result;
    uint8_t *run = arena_allocate((size_t)RUN_PAGES * PAGE_SIZE);
    if (!run)
        return -ENOMEM;
    end = smaller(end, pages_in_file(mapping, file->store.header.body.size));
    for (size_t page = first; page < end && result == 0;) {
        size_t count = 0;
        while (count < RUN_PAGES && page + count < end &&
               take_if_changed(mapping, page + count, run + count * PAGE_SIZE))
            count++;
        if (count)
            result = write_run(mapping, fd, run, page, count);
        page += larger(count, 1);
    }
    arena_free(run);
    return result;
}

/* For a file that is no longer at its path. That is an error only if a page has changed and this
 * process did not remove the file. */
static long check_for_loss(struct shared_mapping *mapping, size_t first, size_t end) {
    uint8_t content[PAGE_SIZE];
    for (size_t i = first; i < end && mapping->host_path[0]; i++) {
        struct page_record before = mapping->pages[i];
        bool changed = take_if_changed(mapping, i, content);
        mapping->pages[i] = before;
        if (changed) {
            report("%s was moved or removed while mapped, so its changes cannot be written; keep a "
                   "descriptor of it open",
                   mapping->host_path);
            return -EIO;
        }
    }
    return 0;
}

static long write_back(struct shared_mapping *mapping, size_t first, size_t end, bool sync) {
    struct stat status;
    int borrowed = find_descriptor(mapping->file.identity, true);
    long fd = borrowed >= 0 ? borrowed : host_open(mapping->host_path, O_RDWR | O_CLOEXEC, 0);
    if (fd < 0)
        return fd == -ENOENT ? check_for_loss(mapping, first, end) : fd;
    long result = host_fstat((int)fd, &status);
    if (result == 0 && is_same_file(identity_in(&status), mapping->file.identity))
        result = write_changed(mapping, (int)fd, first, end);
    else if (result == 0)
        result = check_for_loss(mapping, first, end);
    if (result == 0 && sync)
        result = host_call(__NR_fdatasync, fd);
    if (borrowed < 0)
        host_close((int)fd);
    return result;
}

static void destroy(struct shared_copy *copy) {
    struct shared_mapping *mapping = (struct shared_mapping *)copy;
    bool is_still_mapped = false;
    FOR_EACH_MAPPING (other)
        is_still_mapped |= is_same_file(other->file.identity, mapping->file.identity);
    descriptors_pin();
    int fd = is_still_mapped ? -1 : find_descriptor(mapping->file.identity, true);
    if (fd >= 0)
        host_lock_byte(fd, F_SETLK, F_UNLCK, MAPPING_LOCK_BYTE);
    descriptors_unpin();
    file_release(mapping->origin);
    arena_free(mapping);
}

static long update(struct shared_copy *copy, size_t first, size_t end,
                   enum write_back_reason reason) {
    struct shared_mapping *mapping = (struct shared_mapping *)copy;
    long result = 0;
    if (mapping->is_writable) {
        descriptors_pin();
        result = write_back(mapping, first, end, reason == WRITE_BACK_SYNC);
        descriptors_unpin();
    }
    if (reason != WRITE_BACK_UNMAP)
        return result;
    if (result < 0)
        report("%s: changes made through a mapping were lost (errno %ld)", mapping->origin->path,
               -result);
    for (size_t i = first; i < end; i++) {
        mapping->copy.mapped_count -= mapping->pages[i].is_mapped;
        mapping->pages[i].is_mapped = false;
    }
    return result;
}

/* The host may reuse the inode number of a file that is removed and closed. So the mapping then
 * gets an identity that matches no file. */
static void forget_if_gone(struct shared_mapping *mapping) {
    if (!mapping->host_path[0] && find_descriptor(mapping->file.identity, false) < 0)
        mapping->file.identity = (struct identity){UINT64_MAX, (uint64_t)mapping};
}

void mappings_follow_rename(struct identity identity, const char *host_path) {
    lock_acquire(&shared_copies_lock);
    FOR_EACH_MAPPING (mapping)
        if (is_same_file(mapping->file.identity, identity)) {
            format(mapping->host_path, sizeof mapping->host_path, "%s", host_path);
            forget_if_gone(mapping);
        }
    lock_release(&shared_copies_lock);
}

void mappings_follow_close(const struct file *file) {
    struct identity identity = identity_of(file);
    if (!first_shared_copy() || current_process()->borrows_enclave)
        return;
    lock_acquire(&shared_copies_lock);
    bool is_claimed = false;
    FOR_EACH_MAPPING (mapping) {
        forget_if_gone(mapping);
        is_claimed |= mapping->is_writable && is_same_file(mapping->file.identity, identity);
    }
    descriptors_pin();
    int fd = is_claimed ? find_descriptor(identity, true) : -1;
    if (fd >= 0)
        host_lock_byte(fd, F_SETLK, F_WRLCK, MAPPING_LOCK_BYTE);
    descriptors_unpin();
    lock_release(&shared_copies_lock);
}

void mappings_follow_write(const struct open_file *file, const void *bytes, size_t size,
                           uint64_t offset) {
    static const uint8_t zeros[PAGE_SIZE];
    if (!first_shared_copy())
        return;
    lock_acquire(&shared_copies_lock);
    FOR_EACH_MAPPING (mapping) {
        if (!maps_file(mapping, file))
            continue;
        uint64_t end =
            smaller(offset + size, mapping->offset + mapping->copy.page_count * PAGE_SIZE);
        for (uint64_t at = larger(offset, mapping->offset), next; at < end; at = next) {
            next = smaller(end, align_down(at, PAGE_SIZE) + PAGE_SIZE);
            show_write(mapping, at - mapping->offset,
                       bytes ? (const uint8_t *)bytes + (at - offset) : zeros, NULL, next - at);
        }
    }
    lock_release(&shared_copies_lock);
}
