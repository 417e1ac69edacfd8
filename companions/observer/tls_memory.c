#include "observer/tls_memory.h"

#include <malloc.h>
#include <openssl/crypto.h>

#include "observer/system.h"

#define BUDGET (42 << 20)
/* Otherwise OpenSSL would set 170 KiB aside for any hello that announces a large size. */
#define BLOCK_LIMIT (32 << 10)

bool tls_serves_client;
static size_t in_use;

static void release(void *block, const char *, int) {
    in_use -= malloc_usable_size(block);
    free(block);
}

static void *resize(void *block, size_t size, const char *, int) {
    if (!size) {
        release(block, NULL, 0);
        return NULL;
    }
    if (tls_serves_client && (size > BLOCK_LIMIT || in_use + size > BUDGET))
        return NULL;
    size_t old_size = malloc_usable_size(block);
    void *resized = realloc(block, size);
    if (resized)
        in_use += malloc_usable_size(resized) - old_size;
    return resized;
}

static void *allocate(size_t size, const char *, int) {
    return resize(NULL, size, NULL, 0);
}

void tls_memory_prepare(void) {
    require(CRYPTO_set_mem_functions(allocate, resize, release));
}
