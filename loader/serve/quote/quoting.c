#include "enclave/image_file.h"
#include "enclave/settings.h"
#include "serve/quote/source.h"

/* A real service cannot verify the model's reports. So under the model, one is asked only if the
 * user names it. */
static const struct quote_source *chosen_source(void) {
    if (environment_value(AESM_SOCKET_VARIABLE))
        return &aesm_quotes;
    bool is_real = settings.backend == BACKEND_HARDWARE;
    if (&dcap_library_quotes && (is_real || environment_value(DCAP_LIBRARY_VARIABLE)))
        return &dcap_library_quotes;
    return is_real ? &aesm_quotes : &simulated_quotes;
}

long quote_target_info(void *target) {
    return chosen_source()->target(target);
}

/* See SIGNED_AS_LOCKED. Returns the new size. */
static size_t append_proof_of_profile(uint8_t *quote, size_t size, size_t capacity) {
    struct sgx_sigstruct sigstruct;
    memcpy(&sigstruct, image_part(image.trailer.sigstruct), sizeof sigstruct);
    if (sigstruct.software_defined != SIGNED_AS_LOCKED)
        return size;
    if (size + sizeof sigstruct > capacity) {
        message("the quote leaves no room to show that the image is locked; check it with --image");
        return size;
    }
    memcpy(quote + size, &sigstruct, sizeof sigstruct);
    return size + sizeof sigstruct;
}

long quote_make(void *buffer, size_t capacity) {
    struct sgx_report report;
    struct sgx_quote *quote = buffer;
    memcpy(&report, buffer, sizeof report);
    long written = chosen_source()->quote(&report, quote, MIN(capacity, QUOTE_CAPACITY));
    if (written < 0)
        return written;
    size_t size = sizeof *quote + quote->signature_size;
    if (size > (size_t)written || memcmp(&quote->body, &report.body, sizeof report.body) != 0) {
        message(
            "the quoting service sent something other than this enclave's quote; check its log");
        return -EIO;
    }
    return (long)append_proof_of_profile(buffer, size, MIN(capacity, QUOTE_CAPACITY));
}
