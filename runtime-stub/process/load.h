/* Loading a program of the image, as the kernel's execve does. */
#pragma once
#include <linux/elf.h>

#include "policy/policy.h"

struct elf_file {
    const struct catalog_entry *entry; /* NULL for no interpreter */
    Elf64_Ehdr header;
};

struct program {
    struct elf_file executable, interpreter;
    bool linker_is_libc;
};

/* The half that can fail and changes nothing. `strings` start with argv[0] here. For a `#!` script
 * it puts the interpreter's words and `path` there, and may allocate the strings anew. */
long program_prepare(struct program *program, const struct catalog_entry *entry, const char *path,
                     struct start_strings *strings);

/* The other half, in an empty address space: maps the program, builds its stack, frees the strings
 * and sets the thread's context, vector state and name. `path` becomes AT_EXECFN. */
void program_start(const struct program *program, const char *path, struct start_strings *strings);

#define SCRIPT_LINE_SIZE 256
/* For program_prepare. Gives the interpreter's path, and replaces argv[0] with that path, its
 * argument if it has one, and the script's `path`. -ENOEXEC if the file is no script. */
long script_prepare(const struct catalog_entry *script, const char *path,
                    char interpreter[SCRIPT_LINE_SIZE], struct start_strings *strings);
