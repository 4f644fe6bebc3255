/* Runs one TLS session, as the guest's server or as an upstream's client. No I/O: records come from
 * one buffer and go to another. */
#pragma once

#include <mbedtls/x509_crt.h>

#include "tls/ca.h"

/* Whether this build's mbedtls has TLS 1.3. */
bool abx__tls_has_13(void);

/* What lets sessions be resumed on both sides; one for a box. It outlives them. */
typedef struct abx__tls_memory abx__tls_memory;
abx__tls_memory *abx__tls_memory_new(void);
void abx__tls_memory_free(abx__tls_memory *memory);

typedef struct abx__tls abx__tls;

typedef enum abx__alpn { ABX__ALPN_NONE, ABX__ALPN_HTTP1, ABX__ALPN_H2, ABX__ALPN_BOTH } abx__alpn;

/* Each gives NULL on failure. */
abx__tls *abx__tls_server(abx__tls_memory *memory, abx__ca *ca, const char *host, abx__alpn alpn);
/* The handshake succeeds only if `roots` vouch for `host`, a name or a dotted address. */
abx__tls *abx__tls_client(abx__tls_memory *memory, mbedtls_x509_crt *roots, const char *host,
                          uint16_t port, abx__alpn alpn);
void abx__tls_free(abx__tls *tls);

typedef enum abx__tls_state {
  ABX__TLS_HANDSHAKING,
  ABX__TLS_OPEN,
  ABX__TLS_CLOSED, /* by the peer; writing still works */
  ABX__TLS_FAILED,
} abx__tls_state;

/* Consumes records from `from_peer` until none is whole or `plain` holds `enough`. The handshake
 * and alerts go to `to_peer`. */
abx__tls_state abx__tls_read(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer, abx__buf *plain,
                             size_t enough);
/* After the handshake. Failure sets to_peer->bad. */
void abx__tls_write(abx__tls *tls, const uint8_t *data, size_t len, abx__buf *to_peer);
void abx__tls_write_close(abx__tls *tls, abx__buf *to_peer);
bool abx__tls_chose_h2(const abx__tls *tls);
/* After ABX__TLS_FAILED: why, and what to do about it. */
const char *abx__tls_failure(const abx__tls *tls);
/* Likewise: whether a new session with this server would go differently. */
bool abx__tls_deserves_retry(const abx__tls *tls);
