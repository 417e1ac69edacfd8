/* The proxy in an image that is audited. There is no helper and no shared memory: each thread sends
 * its requests down a stream, which the recorder leads to the observer. */
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi/procedures.h"
#include "library_proxy/proxy.h"
#include "procedure_server/stream.h"

bool is_audited;

void audited_detect(void) {
    char path[sizeof PROCEDURES_FOLDER + sizeof(struct sockaddr_un)];
    is_audited = snprintf(path, sizeof path, PROCEDURES_FOLDER "/%s", soname) < (int)sizeof path &&
                 !access(path, F_OK);
}

void audited_connect(struct caller *caller, const char *action) {
    struct sockaddr_un address = {AF_UNIX, ""};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          PROCEDURES_ADDRESS_PREFIX "%s", soname);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    if ((caller->stream = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
        fail("%s: no socket for this thread's calls (%m); raise the limit of open files", action);
    if (TEMP_FAILURE_RETRY(syscall(SYS_connect, caller->stream, &address, size)))
        fail("%s: in an image, a split library is served only under audit (%m); start the image "
             "with `sgxrewrite audit record`, or build it with the real library",
             action);
    caller->has_stream = true;
}

void audited_exchange(struct caller *caller) {
    if (!stream_send(caller->stream, &caller->request) ||
        !stream_receive(caller->stream, &caller->answer))
        fail("the library has ended in the observer's enclave; see any message above, and start "
             "the recording again");
}
