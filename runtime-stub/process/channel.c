#include "process/channel.h"

#include "boundary/enclu.h"
#include "boundary/ocall.h"
#include "cpu/cpu.h"

#define KEY_PURPOSE "sgxrewrite process 1"

/* A report's data. The side keeps a host from reflecting an enclave's own report to it. */
struct greeting {
    uint8_t public_key[X25519_SIZE];
    uint64_t side, purpose;
    uint8_t zeros[16];
};

static_assert(sizeof(struct greeting) == SGX_REPORTDATA_SIZE);

/* Both move a message and the trailer behind it in one OCALL. */
static long send_bytes(const void *message, size_t size, const void *trailer, size_t trailer_size) {
    SCOPED_STAGING();
    uint64_t untrusted_address = staging_push(message, size);
    staging_push(trailer, trailer_size);
    long result = ocall(OCALL_CHANNEL_SEND, untrusted_address, size + trailer_size, 0);
    return result == 0 ? 0 : -EPIPE;
}

static long receive_bytes(void *message, size_t size, void *trailer, size_t trailer_size) {
    SCOPED_STAGING();
    uint64_t untrusted_address = staging_allocate(size + trailer_size);
    long result = ocall(OCALL_CHANNEL_RECEIVE, untrusted_address, size + trailer_size, 0);
    copy_from_untrusted(message, untrusted_address, size);
    copy_from_untrusted(trailer, untrusted_address + size, trailer_size);
    return result == 0 ? 0 : -EPIPE;
}

static long refuse_peer(const char *cause) {
    report("refused to pass a process on to a new enclave: %s", cause);
    return -EBADMSG;
}

static bool was_made_by_this_processor(const struct sgx_report *report) {
    struct sgx_keyrequest request = {.key_name = KEYNAME_REPORT};
    memcpy(request.key_id, report->key_id, sizeof request.key_id);
    uint8_t key[SGX_KEY_SIZE];
    uint8_t mac[AES_TAG_SIZE];
    if (enclu_get_key(key, &request) != 0)
        return false;
    aes_cmac(mac, key, &report->body, sizeof report->body);
    return secrets_equal(mac, report->mac, sizeof mac);
}

/* A report alone does not prove that this code made it: through /dev/attestation a program can be
 * led to report any data. So the channel's key also takes a secret that only this code asks for. */
static bool get_family_secret(uint8_t secret[SGX_KEY_SIZE],
                              const struct sgx_report_body *identity) {
    struct sgx_keyrequest request = {
        .key_name = KEYNAME_SEAL,
        .key_policy = KEYPOLICY_MRENCLAVE,
        .isv_svn = identity->isv_svn,
        .attribute_mask = {~0ULL, ~0ULL},
        .miscmask = ~0U,
    };
    memcpy(request.cpu_svn, identity->cpu_svn, sizeof request.cpu_svn);
    memcpy(request.key_id, KEY_PURPOSE, sizeof KEY_PURPOSE);
    return enclu_get_key(secret, &request) == 0;
}

long channel_open(struct channel *channel, enum channel_side side, enum boot_kind purpose) {
    uint8_t secret[X25519_SIZE];
    random_fill(secret, sizeof secret);
    struct greeting greetings[2] = {};
    struct greeting *own = &greetings[side == CHANNEL_CHILD];
    struct greeting *peer = &greetings[side != CHANNEL_CHILD];
    *own = (struct greeting){.side = side, .purpose = purpose};
    x25519_public_key(own->public_key, secret);

    struct sgx_report own_report;
    struct sgx_report peer_report;
    /* The peer should have this enclave's identity, so reports are addressed to that. */
    struct sgx_targetinfo target = own_target_info();
    enclu_report(&own_report, &target, (const uint8_t *)own);
    if (send_bytes(&own_report, sizeof own_report, NULL, 0) < 0 ||
        receive_bytes(&peer_report, sizeof peer_report, NULL, 0) < 0)
        return -EPIPE;
    if (memcmp(&peer_report, &own_report, offsetof(struct sgx_report, body.report_data)) != 0)
        return refuse_peer("the other enclave has another identity");
    if (!was_made_by_this_processor(&peer_report))
        return refuse_peer("the other enclave's report is forged");

    memcpy(peer, peer_report.body.report_data, sizeof *peer);
    uint8_t shared[X25519_SIZE + SGX_KEY_SIZE];
    if (peer->side == side || peer->purpose != purpose ||
        !x25519_shared_secret(shared, secret, peer->public_key))
        return refuse_peer("the other enclave's report was made for another purpose");
    if (!get_family_secret(shared + X25519_SIZE, &own_report.body))
        return refuse_peer("the processor gave no key");
    derive_key(channel->key, sizeof channel->key, shared, sizeof shared, KEY_PURPOSE, greetings,
               sizeof greetings);
    channel->message_count = 0;
    return 0;
}

static struct cipher_context next_context(struct channel *channel) {
    channel->message_count++;
    return (struct cipher_context){.key = channel->key, .nonce = &channel->message_count};
}

long channel_send(struct channel *channel, void *message, size_t size) {
    struct cipher_context context = next_context(channel);
    uint8_t tag[AES_TAG_SIZE];
    aead_encrypt(&context, message, message, size, tag);
    return send_bytes(message, size, tag, sizeof tag);
}

long channel_receive(struct channel *channel, void *message, size_t size) {
    struct cipher_context context = next_context(channel);
    uint8_t tag[AES_TAG_SIZE];
    if (receive_bytes(message, size, tag, sizeof tag) < 0)
        return -EPIPE;
    if (!aead_decrypt(&context, message, message, size, tag))
        return refuse_peer("the host changed or replayed its state");
    return 0;
}
