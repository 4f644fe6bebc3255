/* Declares a frontend, which speaks TLS and HTTP with the guest on one connection, and
 * http/protocol.h with the owner. It knows no rule and no secret. */
#pragma once

#include "loop/ctx.h"

/* What a box's frontends share. Zero it, and set `ctx`. */
typedef struct abx__frontends {
  abx_ctx *ctx;
  struct abx__tls_acceptor *acceptor; /* from the first handshake on */
  abx__list all;
} abx__frontends;

typedef struct abx__frontend abx__frontend;

/* Takes both sockets, also when it fails. `closed`, which may be NULL, comes once, from the loop,
 * and the frontend is gone. `was_cut` says that the owner hung up, so that the guest should get a
 * reset. */
abx__frontend *abx__frontend_new(abx__frontends *frontends, int guest, int owner,
                                 void (*closed)(void *user, bool was_cut), void *user);
/* Closes both sockets now. Accepts NULL. */
void abx__frontend_free(abx__frontend *frontend);
/* Frees the frontends that are left, and what they share. */
void abx__frontends_close(abx__frontends *frontends);
