#include "observer/chain.h"

#include <errno.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "observer/system.h"

#define GROUP_CAPACITY (256 << 10)
static_assert(GROUP_CAPACITY <= TRACE_GROUP_LIMIT);

/* In this order, the hash and the write each take one piece. */
static struct {
    uint8_t previous_head[TRACE_HASH_SIZE];
    struct trace_group group;
    uint8_t records[GROUP_CAPACITY + TRACE_HASH_SIZE];
} pending;

static struct chain_position position;
static int trace_fd;
static EVP_MD *sha256;
static EVP_MAC_CTX *tagger;

static void write_all(const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(trace_fd, (const char *)bytes + done, size - done);
        if (written <= 0 && errno != EINTR)
            fail("it cannot write the trace (%s)", strerror(errno));
        done += written > 0 ? written : 0;
    }
}

void chain_begin(int fd, uint64_t run, const uint8_t image[TRACE_HASH_SIZE],
                 const uint8_t key[TRACE_HASH_SIZE]) {
    trace_fd = fd;
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string("digest", "SHA256", 6), OSSL_PARAM_END};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    require(hmac);
    require((tagger = EVP_MAC_CTX_new(hmac)));
    require(EVP_MAC_init(tagger, key, TRACE_HASH_SIZE, digest));
    require((sha256 = EVP_MD_fetch(NULL, "SHA256", NULL)));

    struct trace_header header = {.version = TRACE_VERSION, .run = run};
    memcpy(header.magic, TRACE_MAGIC, sizeof header.magic);
    memcpy(header.image, image, sizeof header.image);
    require(EVP_Digest(&header, sizeof header, position.head, NULL, sha256, NULL));
    write_all(&header, sizeof header);
}

void chain_add(enum trace_kind kind, uint64_t connection, const void *bytes, size_t size) {
    if (size > RECORD_SIZE_LIMIT || position.has_ended)
        fail("it made a record that the trace cannot hold");
    struct trace_record record = {.kind = kind, .size = size, .connection = connection};
    if (pending.group.size + sizeof record + size > GROUP_CAPACITY)
        chain_flush();
    uint8_t *end = mempcpy(pending.records + pending.group.size, &record, sizeof record);
    if (size)
        memcpy(end, bytes, size);
    pending.group.size += sizeof record + size;
    pending.group.record_count++;
    position.has_ended = kind == TRACE_END;
}

const struct chain_position *chain_flush(void) {
    if (!pending.group.record_count)
        return &position;
    size_t size = sizeof pending.group + pending.group.size;
    memcpy(pending.previous_head, position.head, TRACE_HASH_SIZE);
    require(EVP_Digest(&pending, TRACE_HASH_SIZE + size, position.head, NULL, sha256, NULL));
    require(EVP_MAC_init(tagger, NULL, 0, NULL) &&
            EVP_MAC_update(tagger, position.head, TRACE_HASH_SIZE) &&
            EVP_MAC_final(tagger, pending.records + pending.group.size, NULL, TRACE_HASH_SIZE));
    write_all((uint8_t *)&pending + TRACE_HASH_SIZE, size + TRACE_HASH_SIZE);
    position.group_count++;
    pending.group = (struct trace_group){};
    return &position;
}
