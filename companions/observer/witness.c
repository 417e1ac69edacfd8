#include "observer/witness.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "observer/witness_link.h"

#define CA_PATH "/witness-ca.der"
#define CLAIMS_MAGIC "SGXRWCLM"
#define NAME_LIMIT 255
#define CA_LIMIT 16384
#define QUOTE_LIMIT 8192
#define TOKEN_SIZE 32
#define RETRY_MS 30'000
#define RETRY_PAUSE_US 200'000
#define IDLE_MS 20'000
#define UPGRADE "Connection: Upgrade\r\nUpgrade: sgxrewrite-commits\r\n"

struct claims {
    char magic[8];
    uint8_t nonce[TOKEN_SIZE], key[TRACE_HASH_SIZE], image[TRACE_HASH_SIZE];
    uint32_t name_size, ca_size;
    uint8_t rest[NAME_LIMIT + CA_LIMIT + QUOTE_LIMIT];
};

static const char *const REFUSALS[] = {
    [1] = "it does not know this run, or a later run has taken its place",
    [2] = "it has another head for this run",
    [3] = "it cannot write its store",
};

static struct {
    uint8_t session[TOKEN_SIZE];
    struct chain_position position;
} commit;

static void (*confirmed)(void);
static bool is_busy;
static int64_t untrusted_silent_since; /* the first tick after the last message, or 0 */

static size_t read_file(const char *path, uint8_t *bytes, size_t capacity) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, bytes, capacity);
    if (size <= 0)
        fail("it cannot read %s (%s)", path, strerror(errno));
    close(fd);
    return size;
}

static size_t quote(const void *claims, size_t size, uint8_t *result) {
    uint8_t report_data[2 * SHA256_DIGEST_LENGTH] = {};
    require(SHA256(claims, size, report_data));
    int fd = open("/dev/attestation/user_report_data", O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write(fd, report_data, sizeof report_data) != sizeof report_data || close(fd))
        fail("it cannot set its report data (%s)", strerror(errno));
    return read_file("/dev/attestation/quote_with_profile", result, QUOTE_LIMIT);
}

/* Nothing can be released meanwhile, so the clients wait too. */
static void pause_or_give_up(int64_t untrusted_start) {
    if ((uint64_t)untrusted_milliseconds() - untrusted_start > RETRY_MS)
        fail("it could not reach the witness for %d seconds (%s)", RETRY_MS / 1000, link_failure);
    usleep(RETRY_PAUSE_US);
}

static bool is_confirmed(void) {
    struct {
        uint64_t status, group_count;
    } answer;
    if (!link_read(&answer, sizeof answer))
        return false;
    if (answer.status)
        fail("the witness refused a commit: %s", answer.status < sizeof REFUSALS / sizeof *REFUSALS
                                                     ? REFUSALS[answer.status]
                                                     : "it gave no known reason");
    if (answer.group_count != commit.position.group_count)
        fail("the witness confirmed another count than it was sent");
    return true;
}

static bool upgrade(void) {
    return link_ask("GET /audit/v1/commits", UPGRADE, NULL, 0, 101, NULL, 0);
}

/* Returns once the witness has confirmed the last commit on a new connection. */
static void reconnect(void) {
    link_close();
    for (int64_t untrusted_start = untrusted_milliseconds();; pause_or_give_up(untrusted_start))
        if (link_open() && upgrade() && link_write(&commit, sizeof commit) && is_confirmed())
            break;
    watch_for(&link_watch, EPOLLIN);
}

static void finish_commit(void) {
    bool was_busy = is_busy;
    is_busy = false;
    untrusted_silent_since = 0;
    if (was_busy)
        confirmed();
}

/* An idle witness says nothing, unless it is closing the connection. */
static void on_answer(struct watch *, uint32_t) {
    if (!is_busy || !is_confirmed())
        reconnect();
    finish_commit();
}

uint64_t witness_begin(const struct witness_settings *settings, int trace_fd) {
    static struct claims claims;
    memcpy(claims.magic, CLAIMS_MAGIC, sizeof claims.magic);
    memcpy(claims.image, settings->image, sizeof claims.image);
    require(RAND_priv_bytes(claims.key, sizeof claims.key) == 1);
    claims.name_size = strnlen(settings->name, NAME_LIMIT);
    uint8_t *ca = mempcpy(claims.rest, settings->name, claims.name_size);
    claims.ca_size = read_file(CA_PATH, ca, CA_LIMIT);
    uint8_t *end = ca + claims.ca_size;
    size_t size = end - (uint8_t *)&claims;

    link_prepare(settings->name, ca, claims.ca_size, settings->untrusted_address,
                 settings->untrusted_port);
    link_watch.ready = on_answer;
    confirmed = settings->confirmed;
    struct {
        uint64_t run;
        uint8_t session[TOKEN_SIZE];
    } grant;
    for (int64_t untrusted_start = untrusted_milliseconds();; pause_or_give_up(untrusted_start))
        if (link_open() &&
            link_ask("POST /audit/v1/challenge", "", NULL, 0, 200, claims.nonce, TOKEN_SIZE) &&
            link_ask("POST /audit/v1/attest", "", &claims, size + quote(&claims, size, end), 200,
                     &grant, sizeof grant))
            break;

    chain_begin(trace_fd, grant.run, claims.image, claims.key);
    memcpy(commit.session, grant.session, sizeof commit.session);
    commit.position = *chain_flush();
    if (!upgrade())
        reconnect();
    watch_for(&link_watch, EPOLLIN);
    return grant.run;
}

bool witness_is_busy(void) {
    return is_busy;
}

void witness_commit(void) {
    commit.position = *chain_flush();
    is_busy = true;
    untrusted_silent_since = 0;
    if (link_write(&commit, sizeof commit))
        return;
    reconnect();
    finish_commit();
}

void witness_wait(void) {
    if (is_busy)
        on_answer(&link_watch, EPOLLIN);
}

void witness_tick(int64_t untrusted_now) {
    untrusted_silent_since = untrusted_silent_since ?: untrusted_now;
    uint64_t silence = (uint64_t)untrusted_now - untrusted_silent_since;
    if (is_busy && silence > WITNESS_SILENCE_MS) {
        reconnect();
        finish_commit();
    } else if (!is_busy && silence > IDLE_MS) {
        witness_commit();
    }
}
