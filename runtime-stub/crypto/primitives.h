/* What primitives.zig exports; the suffix is the processor level. These use vector registers, so
 * the runtime calls them only through crypto.h. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void sha256_function(uint8_t *digest, const void *data, size_t size);
typedef void aegis_encrypt_function(const void *context, void *ciphertext, const void *plaintext,
                                    size_t size, uint8_t *tag);
typedef bool aegis_decrypt_function(const void *context, void *plaintext, const void *ciphertext,
                                    size_t size, const uint8_t *tag);
typedef void cmac_function(uint8_t *tag, const uint8_t *key, const void *data, size_t size);

sha256_function sha256_plain, sha256_sha;
aegis_encrypt_function aegis_encrypt_plain, aegis_encrypt_avx;
aegis_decrypt_function aegis_decrypt_plain, aegis_decrypt_avx;
cmac_function cmac_plain, cmac_avx;

bool x25519_plain(uint8_t *product, const uint8_t *secret, const uint8_t *point);
void hkdf_plain(void *key, size_t key_size, const void *secret, size_t secret_size,
                const void *salt, size_t salt_size, const void *info, size_t info_size);
bool blocks_equal_plain(const void *left, const void *right, size_t block_count);
