/* Declares the TLS server that the guest talks to. It never holds the CA's key. */
#pragma once

#include "tls/tls.h"

/* Whether this build's mbedtls has TLS 1.3. */
bool abx__tls_has_13(void);

/* What a box's sessions share: the key of their certificates, and that of their tickets. It
 * outlives them. */
typedef struct abx__tls_acceptor abx__tls_acceptor;

/* `key` is from abx__ca_host_key(). NULL on failure. */
abx__tls_acceptor *abx__tls_acceptor_new(abx__cur key, bool guest_is_emulated);
void abx__tls_acceptor_free(abx__tls_acceptor *acceptor);

/* `certificate` is from abx__ca_certify(). NULL on failure. */
abx__tls *abx__tls_accept(abx__tls_acceptor *acceptor, abx__cur certificate, abx__alpn alpn);
