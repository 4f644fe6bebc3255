/* Computes SHA-256. */
#pragma once

#include <openssl/sha.h>
#include <stddef.h>
#include <stdint.h>

enum { ABX__HASH_SIZE = 32, ABX__HASH_HEX_SIZE = 2 * ABX__HASH_SIZE + 1 };

typedef struct abx__hash {
  SHA256_CTX state;
} abx__hash;

void abx__hash_start(abx__hash *hash);
void abx__hash_add(abx__hash *hash, const void *data, size_t len);
void abx__hash_finish(abx__hash *hash, uint8_t out[ABX__HASH_SIZE]);
void abx__hash_hex(const void *data, size_t len, char out[ABX__HASH_HEX_SIZE]);
