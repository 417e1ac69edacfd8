/* Scripts that start with `#!`. */
#pragma once
#include "abi/manifest.h"
#include "policy/policy.h"

#define SCRIPT_LINE_SIZE 256

/* Gives the interpreter's path, and replaces argv[0] with that path, its argument if it has one,
 * and the script's `path`. -ENOEXEC if the file is no script. */
long script_prepare(const struct catalog_entry *script, const char *path,
                    char interpreter[SCRIPT_LINE_SIZE], struct start_strings *strings);
