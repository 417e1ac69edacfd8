/* Scripts that start with `#!`. */
#include "process/load.h"

#include "boundary/arena.h"
#include "image/blob.h"

static bool is_blank(char character) {
    return character == ' ' || character == '\t';
}

static char *skip_blanks(char *text) {
    while (is_blank(*text))
        text++;
    return text;
}

static long replace_first_argument(struct start_strings *strings, const char *const words[3]) {
    size_t dropped = strings->argument_count ? strlen(strings->bytes) + 1 : 0;
    char *bytes = arena_allocate(strings->size + SCRIPT_LINE_SIZE + strlen(words[2]) + 1);
    if (!bytes)
        return -ENOMEM;
    struct start_strings old = *strings;
    *strings = (struct start_strings){bytes, 0, old.argument_count - (dropped != 0),
                                      old.environment_count};
    for (int i = 0; i < 3; i++)
        if (*words[i])
            start_strings_append(strings, words[i], &strings->argument_count);
    memcpy(bytes + strings->size, old.bytes + dropped, old.size - dropped);
    strings->size += old.size - dropped;
    arena_free(old.bytes);
    return 0;
}

long script_prepare(const struct catalog_entry *script, const char *path,
                    char interpreter[SCRIPT_LINE_SIZE], struct start_strings *strings) {
    char line[SCRIPT_LINE_SIZE] = {};
    blob_read(&script->content, 0, line, sizeof line - 1);
    if (!starts_with(line, "#!"))
        return -ENOEXEC;
    char *end = line;
    while (*end && *end != '\n')
        end++;
    while (end > line && is_blank(end[-1]))
        end--;
    *end = 0;

    /* All that follows the first word is one argument, blanks included. */
    char *name = skip_blanks(line + 2), *argument = name;
    while (*argument && !is_blank(*argument))
        argument++;
    if (*argument)
        *argument++ = 0;
    if (!*name)
        return -ENOEXEC;
    memcpy(interpreter, name, strlen(name) + 1);
    return replace_first_argument(strings, (const char *[]){name, skip_blanks(argument), path});
}
