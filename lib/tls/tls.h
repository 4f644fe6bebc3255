/* Declares one TLS session, which server.h and client.h make. No I/O: records come from one buffer
 * and go to another. */
#pragma once

#include "core/buf.h"

typedef enum abx__alpn { ABX__ALPN_NONE, ABX__ALPN_HTTP1, ABX__ALPN_H2, ABX__ALPN_BOTH } abx__alpn;

typedef enum abx__tls_state {
  ABX__TLS_HANDSHAKING,
  ABX__TLS_OPEN,
  ABX__TLS_CLOSED, /* by the peer; writing still works */
  ABX__TLS_FAILED,
} abx__tls_state;

typedef struct abx__tls abx__tls;

typedef struct abx__tls_methods {
  void (*read)(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer, abx__buf *plain,
               size_t enough);
  void (*write)(abx__tls *tls, const uint8_t *data, size_t len, abx__buf *to_peer);
  void (*write_close)(abx__tls *tls, abx__buf *to_peer);
  void (*free)(abx__tls *tls);
} abx__tls_methods;

/* The first member of each end's own structure. */
struct abx__tls {
  const abx__tls_methods *methods;
  abx__tls_state state;
  bool chose_h2;
  char failure[256];
};

/* Consumes records from `from_peer` until none is whole or `plain` holds `enough`. The handshake
 * and alerts go to `to_peer`. */
static inline abx__tls_state abx__tls_read(abx__tls *tls, abx__buf *from_peer, abx__buf *to_peer,
                                           abx__buf *plain, size_t enough) {
  tls->methods->read(tls, from_peer, to_peer, plain, enough);
  return tls->state;
}

/* Failure, and a call before the handshake has ended, set to_peer->bad. */
static inline void abx__tls_write(abx__tls *tls, const uint8_t *data, size_t len,
                                  abx__buf *to_peer) {
  if (tls->state == ABX__TLS_OPEN || tls->state == ABX__TLS_CLOSED)
    tls->methods->write(tls, data, len, to_peer);
  else
    to_peer->bad = true;
}

static inline void abx__tls_write_close(abx__tls *tls, abx__buf *to_peer) {
  if (tls->state == ABX__TLS_OPEN || tls->state == ABX__TLS_CLOSED)
    tls->methods->write_close(tls, to_peer);
}

static inline bool abx__tls_chose_h2(const abx__tls *tls) { return tls->chose_h2; }

/* After ABX__TLS_FAILED: why, and what to do about it. */
static inline const char *abx__tls_failure(const abx__tls *tls) { return tls->failure; }

static inline void abx__tls_free(abx__tls *tls) {
  if (tls) tls->methods->free(tls);
}
