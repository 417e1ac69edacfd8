#include "filesystems/attestation/reports.h"

#include "boundary/enclu.h"
#include "boundary/ocall.h"
#include "boundary/untrusted.h"
#include "filesystems/attestation/attestation.h"

/* The quoting enclave may be restarted between our two questions to it. */
#define QUOTE_ATTEMPTS 3

/* Copies a field of the process's state, out to `content` or in from it. */
static long copy_field(size_t offset, size_t size, void *content_out, const void *content_in) {
    uint8_t *state = (uint8_t *)attestation_acquire();
    if (state && content_out)
        memcpy(content_out, state + offset, size);
    else if (state)
        memcpy(state + offset, content_in, size);
    attestation_release();
    return state ? (long)size : -ENOMEM;
}

long read_report_data(uint8_t *content) {
    return copy_field(offsetof(struct attestation, report_data), SGX_REPORTDATA_SIZE, content,
                      NULL);
}

long write_report_data(const uint8_t *content) {
    return copy_field(offsetof(struct attestation, report_data), SGX_REPORTDATA_SIZE, NULL,
                      content);
}

long read_target_info(uint8_t *content) {
    return copy_field(offsetof(struct attestation, target), sizeof(struct sgx_targetinfo), content,
                      NULL);
}

long write_target_info(const uint8_t *content) {
    return copy_field(offsetof(struct attestation, target), sizeof(struct sgx_targetinfo), NULL,
                      content);
}

long read_own_target_info(uint8_t *content) {
    struct sgx_report own;
    enclu_report(&own, NULL, NULL);
    struct sgx_targetinfo target = {.attributes = own.body.attributes,
                                    .config_svn = own.body.config_svn,
                                    .miscselect = own.body.miscselect};
    memcpy(target.measurement, own.body.mrenclave, sizeof target.measurement);
    memcpy(target.config_id, own.body.config_id, sizeof target.config_id);
    memcpy(content, &target, sizeof target);
    return sizeof target;
}

static long make_report(struct sgx_report *report, struct sgx_targetinfo *target) {
    /* The target comes from outside, and EREPORT may fault on a reserved byte. */
    memset(target->reserved1, 0, sizeof target->reserved1);
    memset(target->reserved2, 0, sizeof target->reserved2);
    memset(target->reserved3, 0, sizeof target->reserved3);
    uint8_t data[SGX_REPORTDATA_SIZE];
    if (read_report_data(data) < 0)
        return -ENOMEM;
    enclu_report(report, target, data);
    return sizeof *report;
}

long read_report(uint8_t *content) {
    struct sgx_targetinfo target;
    if (read_target_info((uint8_t *)&target) < 0)
        return -ENOMEM;
    return make_report((struct sgx_report *)content, &target);
}

static long try_quote(struct sgx_quote *quote, uint64_t untrusted_buffer) {
    struct sgx_targetinfo target;
    struct sgx_report report;
    if (ocall_exchange(OCALL_QUOTE_TARGET, 0, 0, NULL, 0, &target, sizeof target) != 0)
        return -EIO;
    if (make_report(&report, &target) < 0)
        return -ENOMEM;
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
    size_t mark = staging_mark();
    uint64_t untrusted_buffer = staging_allocate(QUOTE_CAPACITY);
    long size = untrusted_buffer ? -EAGAIN : -ENOMEM;
    for (int attempt = 0; attempt < QUOTE_ATTEMPTS && size == -EAGAIN; attempt++)
        size = try_quote((struct sgx_quote *)content, untrusted_buffer);
    staging_release(mark);
    return size == -EAGAIN ? -EIO : size;
}

/* Some verifiers refuse any byte after a quote. */
long read_quote(uint8_t *content) {
    const struct sgx_quote *quote = (const struct sgx_quote *)content;
    long size = read_quote_with_profile(content);
    return size < 0 ? size : (long)(sizeof *quote + quote->signature_size);
}
