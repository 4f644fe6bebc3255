/* Writes trust stores in the formats that tools read. Each appends to `out`, and sets its `bad` on
 * failure. */
#pragma once

#include <mbedtls/x509_crt.h>

#include "core/buf.h"
#include "wire/trust.h"

/* Ends with NULL. */
extern const char *const abx__trust_bundles[];
void abx__trust_host_roots(abx__buf *bundle);

/* The certificates in `pem`, and nothing else that it holds. */
void abx__trust_bundle(abx__buf *out, abx__cur pem);
void abx__trust_java_store(abx__buf *out, abx__cur pem);
/* cert9.db and key4.db. Both buffers start empty. It takes as many roots as fit in 32 KiB. */
void abx__trust_nss_store(abx__buf *certificates, abx__buf *keys, const mbedtls_x509_crt *roots);
/* The number by which OpenSSL looks a root up in a folder. False for a name that it cannot hash. */
bool abx__trust_subject_hash(const mbedtls_x509_crt *ca, uint32_t *out);
