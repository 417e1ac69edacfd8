/* Reports and quotes. */
#include "boundary/enclu.h"
#include "boundary/ocall.h"
#include "filesystems/attestation/attestation.h"

/* The quoting enclave may be restarted between our two questions to it. */
#define QUOTE_ATTEMPTS 3

long read_own_target_info(uint8_t *content) {
    struct sgx_targetinfo target = own_target_info();
    memcpy(content, &target, sizeof target);
    return sizeof target;
}

static long make_report(struct sgx_report *report, struct sgx_targetinfo *target) {
    /* The target comes from outside, and EREPORT may fault on a reserved byte. */
    memset(target->reserved1, 0, sizeof target->reserved1);
    memset(target->reserved2, 0, sizeof target->reserved2);
    memset(target->reserved3, 0, sizeof target->reserved3);
    SCOPED_LOCK(&attestation_lock);
    enclu_report(report, target, attestation_state()->report_data);
    return sizeof *report;
}

long read_report(uint8_t *content) {
    lock_acquire(&attestation_lock);
    struct sgx_targetinfo target = attestation_state()->target;
    lock_release(&attestation_lock);
    return make_report((struct sgx_report *)content, &target);
}

static long try_quote(struct sgx_quote *quote, uint64_t untrusted_buffer) {
    struct sgx_targetinfo target;
    struct sgx_report report;
    if (ocall_exchange(OCALL_QUOTE_TARGET, 0, 0, NULL, 0, &target, sizeof target) != 0)
        return -EIO;
    make_report(&report, &target);
    copy_to_untrusted(untrusted_buffer, &report, sizeof report);
    long size = ocall(OCALL_QUOTE, untrusted_buffer, QUOTE_CAPACITY, 0);
    if (is_error(size))
        return size == -EAGAIN ? size : -EIO;

    copy_from_untrusted(quote, untrusted_buffer, QUOTE_CAPACITY);
    size_t surplus = (size_t)size - sizeof *quote - quote->signature_size;
    if ((surplus && surplus != SGX_SIGSTRUCT_SIZE) ||
        memcmp(&quote->body, &report.body, sizeof report.body) != 0)
        abort_enclave("the host gave an impossible answer: the quote is not of our report");
    return size;
}

long read_quote_with_profile(uint8_t *content) {
    SCOPED_STAGING();
    uint64_t untrusted_buffer = staging_allocate(QUOTE_CAPACITY);
    long size = untrusted_buffer ? -EAGAIN : -ENOMEM;
    for (int attempt = 0; attempt < QUOTE_ATTEMPTS && size == -EAGAIN; attempt++)
        size = try_quote((struct sgx_quote *)content, untrusted_buffer);
    return size == -EAGAIN ? -EIO : size;
}

/* Some verifiers refuse any byte after a quote. */
long read_quote(uint8_t *content) {
    const struct sgx_quote *quote = (const struct sgx_quote *)content;
    long size = read_quote_with_profile(content);
    return size < 0 ? size : (long)(sizeof *quote + quote->signature_size);
}
