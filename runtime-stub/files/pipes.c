/* Which of the host's descriptors are sealed pipes. marshal/pipes.c moves their bytes. */
#include "boundary/arena.h"
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "files/descriptors.h"
#include "marshal/hooks.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"

#define SOCKET_TYPE_MASK 0xf

static void seal(int fd, struct pipe_name name) {
    SCOPED_FILE(file) = descriptor_identity(fd);
    if (!file)
        abort_enclave("descriptor %d was closed while it became a pipe", fd);
    struct pipe_end *end = arena_require(sizeof *end);
    *end = (struct pipe_end){file, .name = name};
    /* One side of a pair writes what the other reads. */
    for (int writes = 0; writes < 2; writes++, name.side ^= name.type != 0)
        derive_key(end->keys[writes], sizeof *end->keys, current_process()->family_key,
                   FAMILY_KEY_SIZE, "sgxrewrite pipe 1", &name, sizeof name);
    __atomic_store_n(&file->pipe, end, __ATOMIC_RELEASE);
}

SYSCALL_HANDLER(pipe) {
    if (!policy_seals_pipes())
        return forward_syscall(number, arguments);
    int ends[2], index = number == __NR_socketpair ? 3 : 0;
    uint64_t sent[6] = {arguments[0], arguments[1], arguments[2]};
    sent[index] = (uint64_t)ends;
    long result = forward_syscall_with(number, sent, FORWARD_RUNTIME_POINTER(index));
    uint64_t type = number == __NR_socketpair ? arguments[1] & SOCKET_TYPE_MASK : 0;
    struct pipe_name name = {{random_word(), random_word()}, .type = type};
    for (int i = 0; i < 2 && result == 0; i++, name.side = type != 0)
        seal(ends[i], name);
    return result ?: copy_to_program(arguments[index], ends, sizeof ends);
}

struct pipe_end *files_hold_pipe(int fd) {
    struct file *file = descriptor_pipe(fd);
    return file ? file->pipe : NULL;
}

uint64_t files_pass_pipe(int fd, bool arrives) {
    struct pipe_name name;
    if (arrives && policy_seals_pipes() &&
        ocall_exchange(OCALL_PIPE_RECEIVE, fd, 0, NULL, 0, &name, sizeof name))
        seal(fd, name);
    SCOPED_FILE(file) = descriptor_pipe(fd);
    if (file && !arrives)
        ocall_exchange(OCALL_PIPE_SEND, fd, 0, &file->pipe->name, sizeof name, NULL, 0);
    return file ? *(const uint64_t *)file->pipe->keys[0][FINGERPRINT] : 0;
}
