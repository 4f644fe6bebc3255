/* Creates a box's certificate authority, and issues certificates from it. */
#include "tls/ca.h"

#include <stdlib.h>
#include <time.h>

#include "core/encode.h"
#include "tls/cert.h"
#include "tls/memo.h"

/* Both kinds are backdated, since a guest's clock lags after the host has slept. */
enum {
  DAY = 24 * 60 * 60,
  CA_BACKDATED = 30 * DAY,
  CA_LIFE = 3650 * DAY,
  CA_RENEWED_BEFORE_END = 365 * DAY,
  HOST_BACKDATED = 14 * DAY,
  HOST_LIFE = 90 * DAY,
  HOST_CACHED = 30 * DAY,
};

struct abx__ca {
  mbedtls_pk_context key, host_key;
  abx__buf certificate, host_key_der;
  int64_t not_before, not_after;
  abx__memo hosts;
};

static abx__ca *allocate(void) {
  abx__ca *ca = calloc(1, sizeof *ca);
  if (!ca) return NULL;
  mbedtls_pk_init(&ca->key);
  mbedtls_pk_init(&ca->host_key);
  return ca;
}

abx__ca *abx__ca_new(void) {
  abx__ca *ca = allocate();
  if (ca && abx__key_generate(&ca->key)) {
    ca->not_before = time(NULL) - CA_BACKDATED;
    ca->not_after = time(NULL) + CA_LIFE;
    abx__cert_write(&(abx__cert_spec){&ca->key, &ca->key, NULL, ca->not_before, ca->not_after},
                    &ca->certificate);
    if (!ca->certificate.bad) return ca;
  }
  abx__ca_free(ca);
  return NULL;
}

static bool read_der(const json_t *saved, const char *key, abx__buf *out) {
  const char *text = abx__json_string(saved, key);
  return text && abx__base64_decode(out, text, strlen(text));
}

abx__ca *abx__ca_load(const json_t *saved) {
  abx__ca *ca = allocate();
  if (!ca) return NULL;
  ca->not_before = abx__json_int(saved, "not_before", 0);
  ca->not_after = abx__json_int(saved, "not_after", 0);
  abx__buf key = {0};
  bool good = ca->not_before <= time(NULL) && ca->not_after > time(NULL) + CA_RENEWED_BEFORE_END &&
              read_der(saved, "certificate", &ca->certificate) && read_der(saved, "key", &key) &&
              abx__key_parse(&ca->key, key.data, key.len);
  abx__wipe_buf(&key);
  if (good) return ca;
  abx__ca_free(ca);
  return NULL;
}

static json_t *der_text(const abx__buf *der) {
  abx__buf text = {0};
  abx__base64_encode(&text, der->data, der->len);
  json_t *json = der->bad || text.bad ? NULL : abx__json_bytes(text.data, text.len);
  abx__wipe_buf(&text);
  return json;
}

json_t *abx__ca_save(abx__ca *ca) {
  abx__buf key = {0};
  abx__key_write(&ca->key, &key);
  json_t *saved = json_pack("{s:o,s:o,s:I,s:I}", "key", der_text(&key), "certificate",
                            der_text(&ca->certificate), "not_before", (json_int_t)ca->not_before,
                            "not_after", (json_int_t)ca->not_after);
  abx__wipe_buf(&key);
  return saved;
}

void abx__ca_write_pem(const abx__ca *ca, abx__buf *out) {
  abx__cert_write_pem(ca->certificate.data, ca->certificate.len, out);
}

abx__cur abx__ca_host_key(abx__ca *ca) {
  abx__buf *der = &ca->host_key_der;
  if (der->len == 0 && abx__key_generate(&ca->host_key)) abx__key_write(&ca->host_key, der);
  if (der->len == 0 || der->bad) {
    abx__key_free(&ca->host_key);
    abx__wipe_buf(der);
  }
  return abx__cur_of(der->data, der->len);
}

abx__cur abx__ca_certify(abx__ca *ca, const char *host) {
  abx__cur known = abx__memo_get(&ca->hosts, host);
  if (known.left > 0 || abx__ca_host_key(ca).left == 0) return known;
  int64_t now = time(NULL);
  abx__cert_spec spec = {&ca->key, &ca->host_key, host, now - HOST_BACKDATED,
                         ABX__MIN(now + HOST_LIFE, ca->not_after)};
  if (spec.not_before < ca->not_before) spec.not_before = ca->not_before;
  abx__buf der = {0};
  abx__cert_write(&spec, &der);
  if (!der.bad) abx__memo_put(&ca->hosts, host, der.data, der.len, HOST_CACHED);
  abx__buf_free(&der);
  return abx__memo_get(&ca->hosts, host);
}

void abx__ca_free(abx__ca *ca) {
  if (!ca) return;
  abx__key_free(&ca->key);
  abx__key_free(&ca->host_key);
  abx__buf_free(&ca->certificate);
  abx__wipe_buf(&ca->host_key_der);
  abx__memo_free(&ca->hosts);
  free(ca);
}
