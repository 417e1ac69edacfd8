/* The observer. docs/internals/observer.md says what it promises, and how it is started.
 *
 * It reports in lines on stdout: `run NUMBER`, or `failed REASON`. A byte on stdin lets clients in,
 * and the end of stdin ends the run. */
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "observer/clients.h"
#include "observer/connection.h"
#include "observer/libraries.h"
#include "observer/witness.h"

#define TICK_MS 500
#define RETRY_MS 5
#define DRAIN_MS 2'000
#define KEPT_HEAP (16 << 20)

enum argument {
    /* Measured. */
    IMAGE = 1,
    WITNESS_NAME,
    /* The host's. */
    WITNESS_ADDRESS,
    WITNESS_PORT,
    SERVER_SOCKET,
    LISTENER_FD,
    TRACE_FD,
    PROCEDURES_FD, /* needed only by a server with split libraries */
    ARGUMENT_COUNT,
};

static bool is_ending;
static int64_t untrusted_end_asked;

static void on_control(struct watch *control, uint32_t) {
    char byte;
    is_ending = read(control->fd, &byte, 1) != 1;
    clients_accept(!is_ending);
    watch_for(control, is_ending ? 0 : EPOLLIN);
    untrusted_end_asked = untrusted_milliseconds();
}

/* The runtime knows a descriptor to be open only once it has made it. Otherwise the host could give
 * the same number to something that the observer opens later. */
static int claim(const char *untrusted_number) {
    int inherited = (int)strtol(untrusted_number, NULL, 10);
    int fd = fcntl(inherited, F_DUPFD_CLOEXEC, 0);
    if (inherited <= STDERR_FILENO || fd < 0 || fd == inherited || close(inherited))
        fail("it was not given its descriptors");
    return fd;
}

static void commit(void) {
    connections_note_commit();
    witness_commit();
}

static void serve(void) {
    int64_t untrusted_last_tick = 0;
    for (bool has_work = false;;) {
        int interval = connections_must_retry() ? RETRY_MS : TICK_MS;
        watch_wait(has_work ? 0 : interval);
        int64_t untrusted_now = untrusted_milliseconds();
        if ((uint64_t)untrusted_now - untrusted_last_tick >= (uint64_t)interval) {
            untrusted_last_tick = untrusted_now;
            clients_tick(untrusted_now);
            libraries_tick();
            witness_tick(untrusted_now);
            /* Also for those whose share of the backlogs' budget has grown. */
            connections_wake_all();
        }
        /* First, so that the witness works while the observer sends. */
        if (connections_need_commit() && !witness_is_busy())
            commit();
        has_work = connections_advance();
        bool is_late = (uint64_t)untrusted_now - untrusted_end_asked > DRAIN_MS;
        if (is_ending && (is_late || !connections_have_output()))
            return;
    }
}

static void prepare_process(void) {
    (void)signal(SIGPIPE, SIG_IGN);
    /* Adding and removing an enclave's pages is dear. */
    mallopt(M_MMAP_THRESHOLD, KEPT_HEAP);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP);
    struct rlimit descriptors;
    if (!getrlimit(RLIMIT_NOFILE, &descriptors)) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
}

int main(int count, char **arguments) {
    if (count < PROCEDURES_FD || count > ARGUMENT_COUNT) {
        dprintf(STDERR_FILENO, "sgxrewrite: this image is an observer, which only "
                               "`sgxrewrite audit record` can start\n");
        return FAILURE_STATUS;
    }
    prepare_process();
    int listener_fd = claim(arguments[LISTENER_FD]), trace_fd = claim(arguments[TRACE_FD]);
    if (count > PROCEDURES_FD)
        libraries_prepare(claim(arguments[PROCEDURES_FD]));
    clients_prepare(listener_fd);
    connections_prepare(arguments[SERVER_SOCKET]);
    uint8_t image[TRACE_HASH_SIZE];
    require(OPENSSL_hexstr2buf_ex(image, sizeof image, NULL, arguments[IMAGE], '\0'));
    struct witness_settings witness = {
        .name = arguments[WITNESS_NAME],
        .image = image,
        .untrusted_address = arguments[WITNESS_ADDRESS],
        .untrusted_port = arguments[WITNESS_PORT],
        .confirmed = connections_note_confirmation,
    };
    dprintf(STDOUT_FILENO, "run %" PRIu64 "\n", witness_begin(&witness, trace_fd));

    static struct watch control = {.fd = STDIN_FILENO, .ready = on_control};
    watch_for(&control, EPOLLIN);
    serve();

    witness_wait();
    chain_add(TRACE_END, 0, NULL, 0);
    witness_commit();
    witness_wait();
    return 0;
}
