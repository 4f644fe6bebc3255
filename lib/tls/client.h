/* Declares the TLS client with which the host dials servers. */
#pragma once

#include "tls/tls.h"

/* What a box's sessions with servers share: the roots, and what resumes them. It outlives them. */
typedef struct abx__tls_connector abx__tls_connector;

/* It trusts the certificates in `roots`, which has the DER of each as a blob. NULL on failure. */
abx__tls_connector *abx__tls_connector_new(abx__cur roots);
void abx__tls_connector_free(abx__tls_connector *connector);

/* The handshake succeeds only if a root vouches for `host`, a name or an address. `identity` is
 * NULL, or PEM with a client's certificates and key. NULL on failure. */
abx__tls *abx__tls_connect(abx__tls_connector *connector, const char *host, uint16_t port,
                           abx__alpn alpn, const char *identity);

/* NULL if `pem` can serve as an identity, or what is wrong with it. */
const char *abx__tls_identity_fault(const char *pem);
