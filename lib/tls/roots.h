/* Holds the certificates that upstream servers are verified against: the host's, and the policy's
 * `ca`. Reading them and starting OpenSSL would slow a box's start, so both wait until needed. */
#pragma once

#include "loop/job.h"
#include "tls/client.h"

typedef struct abx__roots abx__roots;

/* Blocking. Appends the certificates of a file in PEM or DER to `pem`, and nothing else of it. */
int abx__roots_read_file(const char *path, abx__buf *pem, abx__error *error);

/* `extra_pem` is copied, and may be NULL. `loaded` comes from the loop. */
abx__roots *abx__roots_new(abx_ctx *ctx, const char *extra_pem, void (*loaded)(void *user),
                           void *user);
/* 0 with a connector that trusts them, ABX_EAGAIN until `loaded`, or another code. The first call
 * starts loading. */
int abx__roots_get(abx__roots *roots, abx__tls_connector **connector);
void abx__roots_free(abx__roots *roots);
