/* Computes SHA-256 with libcrypto's plain functions. Unlike its EVP interface they read no
 * configuration, allocate nothing and cannot fail, so a hash can be dropped halfway. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "core/hash.h"

#include "core/text.h"

void abx__hash_start(abx__hash *hash) { SHA256_Init(&hash->state); }

void abx__hash_add(abx__hash *hash, const void *data, size_t len) {
  SHA256_Update(&hash->state, data, len);
}

void abx__hash_finish(abx__hash *hash, uint8_t out[ABX__HASH_SIZE]) {
  SHA256_Final(out, &hash->state);
}

void abx__hash_hex(const void *data, size_t len, char out[ABX__HASH_HEX_SIZE]) {
  abx__hash hash;
  uint8_t digest[ABX__HASH_SIZE];
  abx__hash_start(&hash);
  abx__hash_add(&hash, data, len);
  abx__hash_finish(&hash, digest);
  abx__hex(out, digest, sizeof digest);
}
