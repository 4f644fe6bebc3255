/* Hides what differs between mbedtls 2.28, 3.6 and 4 outside TLS itself, and declares the lock for
 * its globals. */
#pragma once

#include <mbedtls/pk.h>
#include <mbedtls/version.h>

#include "core/buf.h"

/* Held around each use of a key or a TLS session. TLS 1.3 goes through PSA, whose key store is one
 * for the process and may have been built without a lock of its own. Not recursive. */
void abx__crypto_lock(void);
void abx__crypto_unlock(void);

/* In mbedtls's form, from the kernel. */
int abx__crypto_random(void *unused, unsigned char *out, size_t len);

/* P-256 keys. Each takes the lock itself. Free a key that was initialised, also after a failure. */
bool abx__key_generate(mbedtls_pk_context *key);
bool abx__key_parse(mbedtls_pk_context *key, const uint8_t *der, size_t len);
/* These append DER, and set out->bad on failure. */
void abx__key_write(mbedtls_pk_context *key, abx__buf *out);
void abx__key_write_public(mbedtls_pk_context *key, abx__buf *out);
/* ECDSA with SHA-256. `data` may lie in `out`. */
void abx__key_sign(mbedtls_pk_context *key, const void *data, size_t len, abx__buf *out);
void abx__key_free(mbedtls_pk_context *key);
