/* Chooses the upstream proxy for a connection, and writes and parses the CONNECT exchange. No
 * I/O. */
#pragma once

#include "policy/rules/match.h"

typedef struct abx__upstream_proxy {
  const char *origin; /* the setting that named it; NULL if there is none */
  bool unusable;      /* then connections fail, rather than go round it */
  char host[ABX__HOST_SIZE];
  uint16_t port;
  char *authorization; /* "Basic ...", or NULL */
} abx__upstream_proxy;

typedef struct abx__upstream_proxies {
  abx__upstream_proxy plain, tunnel;
  char *exceptions; /* NO_PROXY */
} abx__upstream_proxies;

/* From the policy's `proxy`, or if that is NULL from HTTP_PROXY and HTTPS_PROXY. */
int abx__upstream_proxies_load(abx__upstream_proxies *out, const char *url, abx__error *error);
void abx__upstream_proxies_free(abx__upstream_proxies *proxies);
/* NULL: dial directly. `host` is a normalised name or an address. */
const abx__upstream_proxy *abx__upstream_proxy_for(const abx__upstream_proxies *proxies,
                                                   const char *host, uint16_t port, bool plain);

void abx__upstream_proxy_request(abx__buf *out, const abx__upstream_proxy *proxy, const char *host,
                                 uint16_t port);
/* The length of the reply's head, or 0 if it is not all there. `status` is 0 unless it is HTTP. */
size_t abx__upstream_proxy_reply(const uint8_t *data, size_t len, int *status);
