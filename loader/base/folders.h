/* Listing and emptying a folder, by its descriptor. No symbolic link is followed. */
#pragma once
#include "base/base.h"

/* Calls `visit` for each entry but . and .., and returns whether any call returned true. */
typedef bool entry_visitor(int folder, const char *name, void *context);
bool visit_folder(int folder, entry_visitor *visit, void *context);

/* Removes all that it may. */
void empty_folder(int folder);
