/* Which library this proxy stands for, and its messages. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "library_proxy/proxy.h"

#define STUB_SIZE 16

/* `split` fills it in, with distances from itself. */
[[gnu::visibility("protected")]] volatile struct {
    int64_t interface, stubs, soname;
} proxy_additions = {1, 1, 1};

const struct interface *interface;
const char *soname;
char *image_path;

static const char *const causes[VERDICT_COUNT] = {
    [MALFORMED] = "the request or its answer is damaged; check the program for stray writes",
    [BAD_SIZE] = "its length is negative, missing, or no whole number of elements; check the call "
                 "against the EDL file",
    [TOO_LARGE] = "a call can carry at most 1 GiB and 1,048,576 pointers; pass less at a time",
    [NO_MEMORY] = "there is no memory for the call; raise memory.limit or sgx1.heap",
    [BAD_HANDLE] =
        "it is no handle of this type, or it was released; pass one that the library gave",
    [HANDLE_IN_USE] = "a call is still using the handle; release it afterwards",
    [TOO_MANY_HANDLES] = "there is no room for another handle; mark with [handle, release] the "
                         "arguments that free one",
    [POINTER_CHANGED] = "the library changed this pointer, which cannot leave the enclave; make it "
                        "a [handle], or leave the function out",
    [NO_THREAD] =
        "the enclave has no thread for another caller; raise threads.limit or sgx1.threads",
    [NO_FORK] =
        "the enclave could not be copied when this process was forked; see any message above",
    [UNKNOWN_CASE] = "no [case] says what it points to in this call; add one to the EDL file",
};

void identity_find(void) {
    interface = (const void *)((uintptr_t)&proxy_additions + proxy_additions.interface);
    soname = (const char *)((uintptr_t)&proxy_additions + proxy_additions.soname);
    audited_detect();
    if (is_audited)
        return;
    /* Now, since the program may change its directory. A link to the proxy finds the image too. */
    Dl_info own;
    char *path = dladdr(interface, &own) ? realpath(own.dli_fname, NULL) : NULL;
    if (!path || asprintf(&image_path, "%s.sgx", path) < 0) {
        image_path = NULL;
        fail("cannot find the proxy's own file: %m");
    }
    free(path);
}

void *proxy_stub(uint32_t index) {
    return (void *)((uintptr_t)&proxy_additions + proxy_additions.stubs + STUB_SIZE * index);
}

void fail(const char *format, ...) {
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const char *name = image_path ?: soname;
    dprintf(STDERR_FILENO, "sgxrewrite: %s: %s\n", name, cause);
    _exit(125);
}

void fail_for(enum verdict verdict, const char *action, uint32_t subject) {
    bool is_named = subject && subject < interface->size;
    fail("%s%s%s: %s", action, is_named ? ", " : "", is_named ? (char *)interface_at(subject) : "",
         causes[verdict < VERDICT_COUNT ? verdict : MALFORMED]);
}

/* The stub of every symbol that the interface lacks jumps here. */
[[noreturn, gnu::visibility("protected")]] void proxy_unlisted(const char *name) {
    if (strchr(name, '@'))
        fail("%s is not in the enclave's interface, which has only default versions; link the "
             "program again against this library",
             name);
    fail("%s is not in the enclave's interface; add it to the EDL file, and split again", name);
}
