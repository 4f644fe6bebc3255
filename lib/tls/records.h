/* Declares the server's side of the TLS 1.2 and 1.3 record layer, for a session whose handshake is
 * over. It runs on libcrypto, whose ciphers are about ten times as fast as mbedtls's. No I/O. */
#pragma once

#include <openssl/types.h>

#include "tls/tls.h"

typedef enum abx__aead { ABX__CHACHA20_POLY1305, ABX__AES_128_GCM, ABX__AES_256_GCM } abx__aead;

enum { ABX__TLS_MAX_SECRET = 48, ABX__TLS_KEY_BLOCK = 2 * (32 + 12) };

typedef struct abx__record_keys {
  EVP_CIPHER_CTX *cipher;
  uint8_t iv[12];
  uint8_t secret[ABX__TLS_MAX_SECRET]; /* from which TLS 1.3 derives the next keys */
  uint64_t sequence;
} abx__record_keys;

/* Zero it to start. All of it is private. */
typedef struct abx__records {
  abx__aead aead;
  bool is_13;
  abx__record_keys in, out;
  uint8_t message[5]; /* the part of a KeyUpdate that has come */
  size_t message_len;
} abx__records;

/* Each is false when out of memory. In TLS 1.2, both Finished messages have passed. */
bool abx__records_start_12(abx__records *records, abx__aead aead,
                           const uint8_t key_block[ABX__TLS_KEY_BLOCK]);
/* Takes the application traffic secrets. `sent` records have left under the server's. */
bool abx__records_start_13(abx__records *records, abx__aead aead, const uint8_t *client_secret,
                           const uint8_t *server_secret, uint64_t sent);

/* As abx__tls_read(). `why` is set with ABX__TLS_FAILED. Only authenticated bytes reach `plain`. */
abx__tls_state abx__records_read(abx__records *records, abx__buf *from_peer, abx__buf *to_peer,
                                 abx__buf *plain, size_t enough, const char **why);
void abx__records_write(abx__records *records, const uint8_t *data, size_t len, abx__buf *to_peer);
void abx__records_write_close(abx__records *records, abx__buf *to_peer);
void abx__records_free(abx__records *records);
