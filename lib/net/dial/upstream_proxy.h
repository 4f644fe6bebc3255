/* The parent proxy: which one a connection takes, and the CONNECT exchange. No I/O. */
#pragma once

#include "policy/rules/match.h"

typedef struct abx__parent {
  const char *origin; /* the setting that named it; NULL if there is no parent */
  bool unusable;      /* then connections fail, rather than go round it */
  char host[ABX__HOST_SIZE];
  uint16_t port;
  char *authorization; /* "Basic ...", or NULL */
} abx__parent;

typedef struct abx__parents {
  abx__parent plain, tunnel;
  char *exceptions; /* NO_PROXY */
} abx__parents;

/* From the policy's `proxy`, or if that is NULL from HTTP_PROXY and HTTPS_PROXY. */
int abx__parents_load(abx__parents *out, const char *url, abx__error *error);
void abx__parents_free(abx__parents *parents);
/* NULL: dial directly. `host` is a normalised name or an address. */
const abx__parent *abx__parent_for(const abx__parents *parents, const char *host, uint16_t port,
                                   bool plain);

void abx__parent_request(abx__buf *out, const abx__parent *parent, const char *host, uint16_t port);
/* The length of the reply's head, or 0 if it is not all there. `status` is 0 unless it is HTTP. */
size_t abx__parent_reply(const uint8_t *data, size_t len, int *status);
