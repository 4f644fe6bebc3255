/* Computes SHA-256 with mbedtls. */
#include "core/hash.h"

#include <mbedtls/version.h>

#include "core/text.h"

/* The software implementation cannot fail, so the results go unchecked. */
#if MBEDTLS_VERSION_MAJOR < 3
#define SHA256(step) (void)mbedtls_sha256_##step##_ret
#else
#define SHA256(step) (void)mbedtls_sha256_##step
#endif

void abx__hash_start(abx__hash *hash) {
  mbedtls_sha256_init(&hash->state);
  SHA256(starts)(&hash->state, 0);
}

void abx__hash_add(abx__hash *hash, const void *data, size_t len) {
  SHA256(update)(&hash->state, data, len);
}

void abx__hash_finish(abx__hash *hash, uint8_t out[ABX__HASH_SIZE]) {
  SHA256(finish)(&hash->state, out);
  mbedtls_sha256_free(&hash->state);
}

void abx__hash_hex(const void *data, size_t len, char out[ABX__HASH_HEX_SIZE]) {
  abx__hash hash;
  uint8_t digest[ABX__HASH_SIZE];
  abx__hash_start(&hash);
  abx__hash_add(&hash, data, len);
  abx__hash_finish(&hash, digest);
  abx__hex(out, digest, sizeof digest);
}
