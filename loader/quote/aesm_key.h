/* How AESM's requests name an attestation key: Intel's sgx_ql_att_key_id_t, padded. */
#pragma once
#include <stdint.h>

struct [[gnu::packed]] attestation_key_id {
    uint16_t id;
    uint16_t version;
    uint16_t signer_size;
    uint8_t signer[48];
    uint32_t product;
    uint8_t extended_product[16];
    uint8_t config_id[64];
    uint8_t family_id[16];
    uint32_t algorithm;
    uint8_t padding[98];
};

static_assert(sizeof(struct attestation_key_id) == 256);
