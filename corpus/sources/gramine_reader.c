/* Hands the certificate on stdin, in DER, to Gramine's RA-TLS reader, and prints MRENCLAVE. */
#include <stdio.h>

#include "ra_tls_common.h"

int main(void) {
    static unsigned char der[1 << 16];
    size_t size = fread(der, 1, sizeof der, stdin);
    mbedtls_x509_crt certificate;
    mbedtls_x509_crt_init(&certificate);
    sgx_quote_t *quote;
    if (mbedtls_x509_crt_parse_der(&certificate, der, size) != 0 ||
        extract_quote_and_verify_claims(&certificate, &quote, &size) != 0)
        return 1;
    for (size_t i = 0; i < sizeof(sgx_measurement_t); i++)
        printf("%02x", quote->body.report_body.mr_enclave.m[i]);
    return 0;
}
