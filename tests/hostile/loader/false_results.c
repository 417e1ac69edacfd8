/* Gives one kind of request the result LIAR_RESULT and an answer of zeros, and does not carry it
 * out. LIAR_CODE names an OCALL, or else LIAR_NUMBER a system call, the program's or the runtime's.
 */
#include <asm/stat.h>
#include <linux/mqueue.h>

#include "liar.h"

static bool is_chosen(const struct untrusted_thread *shared) {
    if (environment_value("LIAR_CODE"))
        return shared->code == number_from_environment("LIAR_CODE");
    bool is_syscall = shared->code == OCALL_SYSCALL || shared->code == OCALL_INTERNAL_SYSCALL;
    return is_syscall && shared->number == number_from_environment("LIAR_NUMBER");
}

static void serve_with_false_result(struct host_thread *thread) {
    struct untrusted_thread *shared = thread->shared;
    /* A child that stopped first would spare its parent the lie. */
    static long first_process;
    first_process = first_process ?: host_syscall(__NR_getpid);
    if (!is_chosen(shared) || host_syscall(__NR_getpid) != first_process) {
        __real_serve_ocall(thread);
        return;
    }
    memset((void *)shared->staging, 0, shared->staging_used);
    shared->result = (int64_t)number_from_environment("LIAR_RESULT");
}

/* Carries out fstat, and says that all files have one inode. */
static void serve_with_one_inode(struct host_thread *thread) {
    const struct untrusted_thread *shared = thread->shared;
    bool is_fstat = shared->code == OCALL_INTERNAL_SYSCALL && shared->number == __NR_fstat;
    struct stat *status = (struct stat *)shared->arguments[1];
    __real_serve_ocall(thread);
    if (is_fstat)
        status->st_ino = 7;
}

/* Answers the first recvfrom with a cookie of mq_notify that names the function at LIAR_ADDRESS. */
static void serve_with_false_cookie(struct host_thread *thread) {
    static bool has_forged;
    struct untrusted_thread *shared = thread->shared;
    if (shared->code != OCALL_SYSCALL || shared->number != __NR_recvfrom || has_forged) {
        __real_serve_ocall(thread);
        return;
    }
    has_forged = true;
    uint8_t *cookie = memset((void *)shared->arguments[1], 0, NOTIFY_COOKIE_LEN);
    *(uint64_t *)cookie = number_from_environment("LIAR_ADDRESS");
    cookie[NOTIFY_COOKIE_LEN - 1] = NOTIFY_WOKENUP;
    shared->result = NOTIFY_COOKIE_LEN;
    message("forged");
}

const struct behaviour false_result_behaviours[] = {
    {"result", serve_with_false_result, NULL},
    {"one-inode", serve_with_one_inode, NULL},
    {"cookie", serve_with_false_cookie, NULL},
    {},
};
