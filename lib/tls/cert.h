/* Writes certificates. mbedtls 2.28.3 gives ECDSA ones a parameter that Chromium and rustls refuse,
 * and its writer differs from 3.6's, so the DER is put together here and mbedtls only signs. */
#pragma once

#include "tls/crypto.h"

typedef struct abx__cert_spec {
  mbedtls_pk_context *issuer, *subject;
  const char *host;              /* a name or a dotted address; NULL makes a CA's own certificate */
  int64_t not_before, not_after; /* seconds since 1970 */
} abx__cert_spec;

/* Appends DER, or sets out->bad. */
void abx__cert_write(const abx__cert_spec *spec, abx__buf *out);
void abx__cert_write_pem(const uint8_t *der, size_t len, abx__buf *out);
