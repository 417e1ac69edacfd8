/* Listing and emptying a folder, by its descriptor. No symbolic link is followed. */
#pragma once
#include "base/base.h"

/* getdents64's record. That of getdents has the name one byte earlier, and the type last. */
struct directory_entry {
    uint64_t inode, next;
    uint16_t size;
    uint8_t type;
    char name[];
};

/* Calls `visit` for each entry but . and .., and returns whether any call returned true. */
typedef bool entry_visitor(int folder, const char *name, void *context);
bool visit_folder(int folder, entry_visitor *visit, void *context);

/* Removes all that it may. */
void empty_folder(int folder);
