#include "library_server/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "library_server/pkcs11.h"

const struct interface *interface;
static void **addresses;

void invoke(void *function, const void *frame, size_t stack_size, void *result);

void stop(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dprintf(STDERR_FILENO, "sgxrewrite: ");
    vdprintf(STDERR_FILENO, format, arguments);
    dprintf(STDERR_FILENO, "\n");
    va_end(arguments);
    _exit(125);
}

static void map_interface(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) ||
        (interface = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0)) == MAP_FAILED)
        stop("cannot read the library's interface: %m");
    close(file);
    if (interface->version != INTERFACE_VERSION)
        stop("the library's interface is of another version; split it again");
}

void library_load(const char *interface_path) {
    map_interface(interface_path);
    void *library = dlopen(interface_at(interface->library_path), RTLD_LAZY | RTLD_GLOBAL);
    if (!library)
        stop("cannot load the library: %s", dlerror());
    if (!(addresses = calloc(interface->function_count, sizeof *addresses)))
        stop("no memory for the library's functions");
    if (interface->standard == STANDARD_PKCS11) {
        pkcs11_load(library, addresses);
        return;
    }
    for (uint32_t index = 0; index < interface->function_count; index++)
        if (!(addresses[index] = dlsym(library, interface_at(function_at(index)->name))))
            stop("cannot find a function: %s", dlerror());
}

static void library_call(struct call *call) {
    size_t stack_size = record_at(call->function->frame)->size - FRAME_REGISTERS_SIZE;
    bool is_pkcs11 = interface->standard == STANDARD_PKCS11;
    if (is_pkcs11 && !pkcs11_begin_call(call))
        return;
    errno = call->error_number;
    invoke(addresses[call->function - function_at(0)], call->frame, stack_size, call->result);
    call->error_number = errno;
    if (is_pkcs11)
        pkcs11_end_call(call);
}

uint32_t begin_answer(struct call *call, struct message *request, struct message *answer) {
    message_clear(answer);
    message_put_number(answer, ACCEPTED);
    call->buffers.subject = 0;
    return message_take_number(request);
}

void library_serve(struct call *call, uint32_t index, struct message *request,
                   struct message *answer) {
    if (call_decode(call, index, request)) {
        library_call(call);
        call_encode(call, answer);
    }
    call_finish(call);
}

void end_answer(const struct call *call, const struct message *request, struct message *answer) {
    enum verdict verdict = request->failure ?: answer->failure;
    if (verdict) {
        message_clear(answer);
        message_put_number(answer, verdict);
        message_put_number(answer, call->buffers.subject);
    }
}
