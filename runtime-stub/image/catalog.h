/* The tree of the image's files, checked and loaded as it is used.
 * Pointers to entries stay valid for the life of the process, across fork too. */
#pragma once
#include "abi/manifest.h"
#include "base/base.h"

/* The image's files are on this minor of device major 0. Linux numbers its virtual file systems
 * there from the lowest minor, so the last one is free. */
#define IMAGE_DEVICE_MINOR 0xfffffU

/* Once, in the first process. */
void catalog_start(void);

/* Entry 0 is the root. An entry's index is its inode number less one, in every enclave. */
const struct catalog_entry *catalog_entry_at(uint32_t index);
uint64_t catalog_inode(const struct catalog_entry *entry);

/* Copies a name or a link's target, cut to fit, and returns its length. */
size_t catalog_string(uint32_t offset, char *buffer, size_t capacity);

/* The first entry after NULL, and NULL after the last. */
const struct catalog_entry *catalog_next(const struct catalog_entry *entry);

/* As strcmp. */
int catalog_compare_name(const char *name, const struct catalog_entry *entry);

/* NULL if the directory lists no such name. */
const struct catalog_entry *catalog_child(const struct catalog_entry *directory, const char *name);

/* Returns the length. The path is empty if it does not fit. */
size_t catalog_path(const struct catalog_entry *entry, char *buffer, size_t capacity);

/* Whether code or a link of that name lies in any directory. It reads the whole catalog. */
bool catalog_has_library_named(const char *name);
