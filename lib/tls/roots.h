/* Holds the certificates that upstream servers are verified against: the host's, and the policy's
 * `ca`. Parsing the host's takes longer than a box takes to start, so it waits until they are
 * needed. */
#pragma once

#include <mbedtls/x509_crt.h>

#include "loop/job.h"

typedef struct abx__roots abx__roots;

/* Blocking. Appends the certificates of a file in PEM or DER to `pem`, and nothing else of it. */
int abx__roots_read_file(const char *path, abx__buf *pem, abx__error *error);

/* `extra_pem` is copied, and may be NULL. `loaded` comes from the loop. */
abx__roots *abx__roots_new(abx_ctx *ctx, const char *extra_pem, void (*loaded)(void *user),
                           void *user);
/* 0 with the chain, ABX_EAGAIN until `loaded`, or another code. The first call starts loading. */
int abx__roots_get(abx__roots *roots, mbedtls_x509_crt **chain);
void abx__roots_free(abx__roots *roots);
