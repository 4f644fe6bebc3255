/* Loads the root certificates that upstream servers are verified against. */
#include "tls/roots.h"

#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "tls/cert.h"
#include "wire/trust.h"

enum { MAX_BUNDLE = 16 << 20 };

struct abx__roots {
  abx_ctx *ctx;
  char *extra_pem, *named_bundle;
  void (*loaded)(void *user); /* NULL once the owner has let go */
  void *user;
  bool loading, ready;
  mbedtls_x509_crt chain; /* the job's own while it is loading */
};

/* Skips certificates that mbedtls cannot use. For PEM it wants the NUL counted. */
static void parse(mbedtls_x509_crt *chain, const abx__buf *file) {
  if (file->len == 0) return;
  bool is_pem = strstr((const char *)file->data, "-----BEGIN CERTIFICATE-----");
  mbedtls_x509_crt_parse(chain, file->data, file->len + is_pem);
}

static int add_file(mbedtls_x509_crt *chain, const char *path, abx__error *error) {
  abx__buf file = {.max = MAX_BUNDLE};
  int rc = abx__read_file(path, &file, error);
  if (rc == 0) parse(chain, &file);
  abx__buf_free(&file);
  return rc;
}

int abx__roots_read_file(const char *path, abx__buf *pem, abx__error *error) {
  mbedtls_x509_crt chain;
  mbedtls_x509_crt_init(&chain);
  int rc = add_file(&chain, path, error);
  if (rc == 0 && chain.raw.len == 0)
    rc = abx__fail(error, ABX_EINVAL,
                   "%s holds no usable certificate; give one with an RSA or ECDSA key, in PEM or "
                   "DER form",
                   ABX__SHOWN(path));
  for (const mbedtls_x509_crt *one = &chain; rc == 0 && one && one->raw.len; one = one->next)
    abx__cert_write_pem(one->raw.p, one->raw.len, pem);
  mbedtls_x509_crt_free(&chain);
  return rc == 0 && pem->bad ? abx__fail_memory(error) : rc;
}

static int load(abx__job *job, void *user, abx__error *error) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLES};
  (void)job, (void)error;
  abx__roots *roots = user;
  if (roots->extra_pem)
    mbedtls_x509_crt_parse(&roots->chain, (const uint8_t *)roots->extra_pem,
                           strlen(roots->extra_pem) + 1);
  /* A bundle that cannot be read leaves fewer roots, which only ever refuses more. */
  if (roots->named_bundle) {
    add_file(&roots->chain, roots->named_bundle, NULL);
    return 0;
  }
  for (size_t i = 0; i < ABX__COUNT(bundles); i++)
    if (add_file(&roots->chain, bundles[i], NULL) == 0) break;
  return 0;
}

static void load_done(void *user, const abx__error *error) {
  abx__roots *roots = user;
  roots->loading = false;
  roots->ready = !error;
  if (roots->loaded)
    roots->loaded(roots->user);
  else
    abx__roots_free(roots);
}

abx__roots *abx__roots_new(abx_ctx *ctx, const char *extra_pem, void (*loaded)(void *user),
                           void *user) {
  abx__roots *roots = calloc(1, sizeof *roots);
  if (!roots) return NULL;
  *roots = (abx__roots){.ctx = ctx, .loaded = loaded, .user = user};
  mbedtls_x509_crt_init(&roots->chain);
  const char *named = getenv("SSL_CERT_FILE");
  if ((named && *named && !(roots->named_bundle = strdup(named))) ||
      (extra_pem && !(roots->extra_pem = strdup(extra_pem)))) {
    abx__roots_free(roots);
    return NULL;
  }
  return roots;
}

int abx__roots_get(abx__roots *roots, mbedtls_x509_crt **chain) {
  *chain = &roots->chain;
  if (roots->ready) return 0;
  if (!roots->loading) {
    abx__job_spec spec = {.work = load, .done = load_done, .user = roots};
    ABX__TRY(abx__job_start(roots->ctx, &spec, NULL, NULL));
    roots->loading = true;
  }
  return ABX_EAGAIN;
}

void abx__roots_free(abx__roots *roots) {
  if (!roots) return;
  roots->loaded = NULL;
  if (roots->loading) return;
  mbedtls_x509_crt_free(&roots->chain);
  free(roots->extra_pem);
  free(roots->named_bundle);
  free(roots);
}
