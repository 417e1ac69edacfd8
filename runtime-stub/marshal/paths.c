/* Paths and other strings. A path is copied once, and the copy that the hook saw is what leaves. */
#include <linux/fcntl.h>

#include "marshal/call.h"
#include "marshal/hooks.h"

#define MOST_PATHS 2 /* the generator holds signatures to this */

static bool has_directory(const struct call *call, unsigned index) {
    return index > 0 && described(call, index - 1)->kind == ARGUMENT_DIRECTORY;
}

static long send_text(struct call *call, unsigned index, const char *text) {
    call->sent[index] = staging_push(text, strlen(text) + 1);
    return call->sent[index] ? 0 : -ENOMEM;
}

static long read_path(const struct call *call, unsigned index, struct path_subject *path) {
    const struct argument *argument = described(call, index);
    uint64_t flags = call->arguments[argument->related];
    path->directory = has_directory(call, index) ? (int)call->arguments[index - 1] : AT_FDCWD;
    path->intent = argument->use;
    path->follow = argument->follow != ((flags & argument->mask) != 0);
    path->may_be_empty = argument->may_be_empty || flags & argument->empty_mask;
    path->text[0] = '\0';
    if (!call->arguments[index] && path->may_be_empty)
        return 0;
    long length = copy_string_from_program(path->text, call->arguments[index], PATH_CAPACITY);
    return length < 0 ? length : 0;
}

/* Not inlined, so that calls without a path do not pay for its frame. */
__attribute__((noinline)) bool stage_paths(struct call *call) {
    char texts[MOST_PATHS][PATH_CAPACITY];
    struct path_subject paths[MOST_PATHS];
    unsigned indices[MOST_PATHS];
    size_t count = 0;
    call->result = 0;
    for (unsigned i = 0; i < call->signature->count && count < MOST_PATHS && !call->result; i++) {
        if (described(call, i)->kind != ARGUMENT_PATH)
            continue;
        if (points_to_runtime(call, i)) {
            call->result = stage_string(call, i);
            continue;
        }
        paths[count].text = texts[count];
        call->result = read_path(call, i, &paths[count]);
        indices[count++] = i;
    }
    if (call->result)
        return true;
    if (count && is_hooked(call) &&
        files_intercept_paths(call->number, call->arguments, paths, count, &call->result))
        return true;
    call->result = 0;
    for (size_t i = 0; i < count && !call->result; i++) {
        if (has_directory(call, indices[i]))
            call->sent[indices[i] - 1] = paths[i].directory;
        if (call->arguments[indices[i]] || texts[i][0])
            call->result = send_text(call, indices[i], texts[i]);
    }
    return call->result != 0;
}

/* A string that is too long is cut to `limit` bytes, which the kernel still finds too long. */
long stage_string(struct call *call, unsigned index) {
    if (!call->arguments[index])
        return 0;
    if (points_to_runtime(call, index))
        return send_text(call, index, (const char *)call->arguments[index]);
    char text[PATH_CAPACITY + 1];
    size_t limit = described(call, index)->limit;
    long length = copy_string_from_program(text, call->arguments[index], limit);
    if (length == -ENAMETOOLONG) {
        length = copy_from_program(text, call->arguments[index], limit);
        text[limit] = '\0';
    }
    return length < 0 ? 0 : send_text(call, index, text);
}
