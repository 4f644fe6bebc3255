/* Loads the root certificates that upstream servers are verified against. */
#include "tls/roots.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>

#include "core/encode.h"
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
  bool loading, failed;
  abx__tls_connector *connector; /* the job's own while it is loading */
};

/* Appends each certificate in `file` as a blob of DER. The file is PEM, or one DER. */
static void add_certificates(abx__buf *der, abx__cur file) {
  if (!memmem(file.at, file.left, "-----BEGIN ", strlen("-----BEGIN "))) {
    abx__buf_blob(der, file.at, file.left);
    return;
  }
  abx__cur mark = file;
  if (file.left >= 3 && memcmp(abx__cur_take(&mark, 3), "\xef\xbb\xbf", 3) == 0) file = mark;
  BIO *text = BIO_new_mem_buf(file.at, (int)file.left);
  der->bad |= !text;
  /* A damaged block fails by itself, and the next is still read. */
  while (text && BIO_pending(text) > 0) {
    unsigned char *one;
    long len;
    if (!PEM_bytes_read_bio(&one, &len, NULL, PEM_STRING_X509, text, NULL, (char[]){""})) continue;
    abx__buf_blob(der, one, (size_t)len);
    OPENSSL_free(one);
  }
  BIO_free(text);
  ERR_clear_error();
}

static int add_file(abx__buf *der, const char *path, abx__error *error) {
  abx__buf file = {.max = MAX_BUNDLE};
  int rc = abx__read_file(path, &file, error);
  if (rc == 0) add_certificates(der, abx__cur_of(file.data, file.len));
  abx__wipe_buf(&file);
  return rc;
}

int abx__roots_read_file(const char *path, abx__buf *pem, abx__error *error) {
  abx__buf der = {0};
  int rc = add_file(&der, path, error);
  size_t before = pem->len;
  for (abx__cur rest = abx__cur_of(der.data, der.len); rc == 0 && rest.left && !rest.bad;) {
    abx__cur one = abx__cur_blob(&rest);
    const unsigned char *end = one.at;
    X509 *certificate = d2i_X509(NULL, &end, (long)one.left);
    if (certificate) abx__cert_write_pem(one.at, (size_t)(end - one.at), pem);
    X509_free(certificate);
  }
  ERR_clear_error();
  if (rc == 0 && (der.bad || pem->bad)) rc = abx__fail_memory(error);
  if (rc == 0 && pem->len == before)
    rc = abx__fail(error, ABX_EINVAL, "%s holds no usable certificate; give one in PEM or DER form",
                   ABX__SHOWN(path));
  abx__wipe_buf(&der);
  return rc;
}

/* A bundle that cannot be read leaves fewer roots, which only ever refuses more. */
static int load(abx__job *job, void *user, abx__error *error) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLES};
  (void)job;
  abx__roots *roots = user;
  abx__buf der = {0};
  if (roots->extra_pem)
    add_certificates(&der, abx__cur_of(roots->extra_pem, strlen(roots->extra_pem)));
  if (roots->named_bundle) add_file(&der, roots->named_bundle, NULL);
  for (size_t i = 0; !roots->named_bundle && i < ABX__COUNT(bundles); i++)
    if (add_file(&der, bundles[i], NULL) == 0) break;
  if (!der.bad) roots->connector = abx__tls_connector_new(abx__cur_of(der.data, der.len));
  abx__buf_free(&der);
  return roots->connector ? 0 : abx__fail_memory(error);
}

static void load_done(void *user, const abx__error *error) {
  abx__roots *roots = user;
  roots->loading = false;
  roots->failed = error;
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
  const char *named = getenv("SSL_CERT_FILE");
  if ((named && *named && !(roots->named_bundle = strdup(named))) ||
      (extra_pem && !(roots->extra_pem = strdup(extra_pem)))) {
    abx__roots_free(roots);
    return NULL;
  }
  return roots;
}

int abx__roots_get(abx__roots *roots, abx__tls_connector **connector) {
  *connector = roots->loading ? NULL : roots->connector;
  if (*connector) return 0;
  if (roots->failed) {
    roots->failed = false; /* the next call tries again */
    return ABX_ENOMEM;
  }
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
  abx__tls_connector_free(roots->connector);
  free(roots->extra_pem);
  free(roots->named_bundle);
  free(roots);
}
