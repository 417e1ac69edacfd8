#include "filesystems/encrypted/listing.h"

#include <linux/fs.h>

#include "files/calls.h"
#include "files/place.h"
#include "filesystems/encrypted/binding.h"
#include "marshal/program_memory.h"

#define TYPE_UNKNOWN 0
#define TYPE_FILE 8
#define TYPE_LINK 10

/* The marshaller has checked the lengths and the names. */
static size_t entry_size(const uint8_t *entry) {
    return entry[DIRECTORY_RECORD_HEADER - 2] | entry[DIRECTORY_RECORD_HEADER - 1] << 8;
}

static const char *entry_name(const uint8_t *entry, uint64_t number) {
    return (const char *)entry + DIRECTORY_RECORD_HEADER + (number == __NR_getdents64);
}

/* Returns the size of the entries that are left. */
static size_t hide_own_names(uint8_t *entries, size_t size, uint64_t number) {
    size_t kept = 0;
    for (size_t at = 0, length; at < size; at += length) {
        length = entry_size(entries + at);
        /* A link is a file on the host, and the host's own links are hidden. */
        uint8_t *type =
            entries + at + (number == __NR_getdents64 ? DIRECTORY_RECORD_HEADER : length - 1);
        *type = *type == TYPE_FILE || *type == TYPE_LINK ? TYPE_UNKNOWN : *type;
        if (!starts_with(entry_name(entries + at, number), RECORD_NAME)) {
            memmove(entries + kept, entries + at, length);
            kept += length;
        }
    }
    return kept;
}

long encrypted_list(uint64_t number, const uint64_t arguments[6]) {
    uint8_t *entries = transfer_buffer_take();
    size_t capacity = smaller((unsigned)arguments[2], TRANSFER_BUFFER_SIZE), kept = 0;
    long size = entries ? 1 : -ENOMEM;
    while (size > 0 && !kept &&
           (size = host_call(number, arguments[0], (uint64_t)entries, capacity)) > 0)
        kept = hide_own_names(entries, size, number);
    long result = size < 0 ? size : copy_to_program(arguments[1], entries, kept) ?: (long)kept;
    transfer_buffer_return(entries);
    return result;
}

/* Goes through the directory, to check or to remove. */
static long sweep(long fd, bool removes) {
    uint8_t entries[1024];
    long size = host_call(__NR_lseek, fd, 0, SEEK_SET);
    while (size >= 0 &&
           (size = host_call(__NR_getdents64, fd, (uint64_t)entries, sizeof entries)) > 0)
        for (const uint8_t *entry = entries; entry < entries + size; entry += entry_size(entry)) {
            const char *name = entry_name(entry, __NR_getdents64);
            bool is_own = starts_with(name, RECORD_NAME);
            if (!is_own && !is_dot_name(name))
                return -ENOTEMPTY;
            if (is_own && removes)
                host_call(__NR_unlinkat, fd, (uint64_t)name, 0);
        }
    return size;
}

long clear_directory(const char *host_path) {
    long fd = host_open(host_path, O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW, 0);
    /* Synced in between, or a power cut could bring back files, and not their record. */
    long result = fd < 0 ? fd : sweep(fd, false) ?: host_call(__NR_fsync, fd) ?: sweep(fd, true);
    host_close(fd);
    return result;
}
