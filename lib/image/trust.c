/* Makes the guest's trust stores, which hold the host's public roots and the box's CA in each form
 * and place that tools look for them. They are part of the image's tree, so the guest does no work
 * at start. */
#include <ctype.h>
#include <mbedtls/base64.h>
#include <mbedtls/md.h>
#include <stdio.h>

#include "core/fs.h"
#include "image/image.h"
#include "image/trust.h"

#define BUNDLE ABX__TRUST_BUNDLE
#define JAVA_STORE ABX__TRUST_JAVA_STORE
#define CA_FILE ABX__TRUST_CA_FILE

enum { MAX_BUNDLE = 8 * 1024 * 1024 };

static const char begin_mark[] = "-----BEGIN CERTIFICATE-----";
static const char end_mark[] = "-----END CERTIFICATE-----";

const char *const abx__trust_bundles[] = {ABX__TRUST_BUNDLES, NULL};

/* Finds the next certificate's base64. Anything else in the file is passed over. */
static bool next_certificate(abx__cur *pem, abx__cur *base64) {
  const uint8_t *begin = memmem(pem->at, pem->left, begin_mark, strlen(begin_mark));
  if (!begin) return false;
  abx__cur_take(pem, (size_t)(begin - pem->at) + strlen(begin_mark));
  const uint8_t *end = memmem(pem->at, pem->left, end_mark, strlen(end_mark));
  if (!end) return false;
  *base64 = abx__cur_sub(pem, (size_t)(end - pem->at));
  return true;
}

static bool decode(abx__cur base64, abx__buf *der) {
  abx__buf_clear(der);
  uint8_t *room = abx__buf_reserve(der, base64.left);
  size_t len = 0;
  if (!room || mbedtls_base64_decode(room, base64.left, &len, base64.at, base64.left)) return false;
  abx__buf_commit(der, len);
  return len > 0;
}

void abx__trust_bundle(abx__buf *out, abx__cur pem) {
  for (abx__cur base64; next_certificate(&pem, &base64);) {
    if (memchr(base64.at, '-', base64.left)) continue; /* it ran into another kind of block */
    abx__buf_text(out, begin_mark);
    abx__buf_add(out, base64.at, base64.left);
    abx__buf_printf(out, "%s\n", end_mark);
  }
}

static void java_text(abx__buf *out, const char *text) {
  abx__buf_u16(out, (uint16_t)strlen(text));
  abx__buf_text(out, text);
}

/* JKS, which every Java reads, and without a password. It ends in a SHA-1 of the customary password
 * in UTF-16, a fixed phrase and the content. */
void abx__trust_java_store(abx__buf *out, abx__cur pem) {
  static const char preamble[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
  enum { VERSION = 2, TRUSTED_CERTIFICATE = 2, SHA1_SIZE = 20 };
  abx__buf entries = {0}, der = {0}, hashed = {0};
  uint32_t count = 0;
  for (abx__cur base64; next_certificate(&pem, &base64);) {
    if (!decode(base64, &der)) continue;
    char alias[24];
    snprintf(alias, sizeof alias, "root-%u", count++);
    abx__buf_u32(&entries, TRUSTED_CERTIFICATE);
    java_text(&entries, alias);
    abx__buf_u64(&entries, 0); /* when it was added */
    java_text(&entries, "X.509");
    abx__buf_u32(&entries, (uint32_t)der.len);
    abx__buf_add(&entries, der.data, der.len);
  }
  abx__buf_add(&hashed, preamble, sizeof preamble - 1);
  abx__buf_u32(&hashed, 0xfeedfeed);
  abx__buf_u32(&hashed, VERSION);
  abx__buf_u32(&hashed, count);
  abx__buf_add(&hashed, entries.data, entries.len);
  uint8_t digest[SHA1_SIZE];
  out->bad |=
      entries.bad || der.bad || hashed.bad ||
      mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_SHA1), hashed.data, hashed.len, digest);
  if (!out->bad) {
    abx__buf_add(out, hashed.data + sizeof preamble - 1, hashed.len - (sizeof preamble - 1));
    abx__buf_add(out, digest, sizeof digest);
  }
  abx__buf_free(&entries);
  abx__buf_free(&der);
  abx__buf_free(&hashed);
}

/* One attribute of a name as OpenSSL compares them: UTF-8, in lower case, with single spaces. */
static void add_canonical(abx__buf *out, const mbedtls_x509_name *name) {
  uint8_t text[96], last = ' ';
  size_t len = 0;
  out->bad |= name->val.len > sizeof text || name->oid.len > 16;
  for (size_t i = 0; !out->bad && i < name->val.len; last = name->val.p[i++]) {
    uint8_t c = name->val.p[i];
    if (c != ' ' || last != ' ') text[len++] = c >= 'A' && c <= 'Z' ? c | 0x20 : c;
  }
  if (len > 0 && text[len - 1] == ' ') len--;
  uint8_t inner = (uint8_t)(4 + name->oid.len + len);
  abx__buf_add(out, (uint8_t[]){0x31, inner + 2, 0x30, inner, 0x06, (uint8_t)name->oid.len}, 6);
  abx__buf_add(out, name->oid.p, name->oid.len);
  abx__buf_add(out, (uint8_t[]){0x0c, (uint8_t)len}, 2);
  abx__buf_add(out, text, len);
}

bool abx__trust_subject_hash(const mbedtls_x509_crt *ca, uint32_t *out) {
  abx__buf canonical = {0};
  for (const mbedtls_x509_name *name = &ca->subject; name; name = name->next)
    add_canonical(&canonical, name);
  uint8_t digest[20];
  bool hashed = !canonical.bad && mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_SHA1),
                                             canonical.data, canonical.len, digest) == 0;
  if (hashed) memcpy(out, digest, sizeof *out); /* little-endian */
  abx__buf_free(&canonical);
  return hashed;
}

void abx__trust_host_roots(abx__buf *bundle) {
  abx__buf file = {.max = MAX_BUNDLE};
  for (size_t i = 0; abx__trust_bundles[i] && bundle->len == 0; i++) {
    abx__buf_clear(&file);
    if (abx__read_file(abx__trust_bundles[i], &file, NULL) >= 0)
      abx__trust_bundle(bundle, abx__cur_of(file.data, file.len));
  }
  abx__buf_free(&file);
}

static void add_stores(abx__vfs *tree, const char *ca_pem) {
  abx__buf bundle = {0}, java = {0};
  abx__trust_host_roots(&bundle);
  if (ca_pem) abx__trust_bundle(&bundle, abx__cur_of(ca_pem, strlen(ca_pem)));
  abx__trust_java_store(&java, abx__cur_of(bundle.data, bundle.len));
  abx__vfs_buf(tree, BUNDLE, &bundle);
  abx__vfs_buf(tree, JAVA_STORE, &java);
  for (size_t i = 1; abx__trust_bundles[i]; i++) abx__vfs_link(tree, abx__trust_bundles[i], BUNDLE);
  abx__vfs_link(tree, "/etc/pki/java/cacerts", JAVA_STORE);
}

/* Browsers bring roots of their own, and take more from a policy file. */
static void add_browser_policies(abx__vfs *tree, const char *ca_pem) {
  static const char *const others[] = {
      "/etc/opt/chrome/policies/managed/agentbox.json",
      "/etc/opt/chrome_for_testing/policies/managed/agentbox.json"};
  static const char chromium[] = "/etc/chromium/policies/managed/agentbox.json";
  abx__vfs_text(tree, "/etc/firefox/policies/policies.json",
                "{\"policies\": {\"Certificates\": {\"Install\": [\"" CA_FILE "\"]}}}\n");
  abx__cur pem = abx__cur_of(ca_pem, strlen(ca_pem)), base64;
  abx__buf text = {0};
  abx__buf_text(&text, "{\"CACertificates\": [");
  for (const char *comma = ""; next_certificate(&pem, &base64); comma = ", ") {
    abx__buf_printf(&text, "%s\"", comma);
    for (size_t i = 0; i < base64.left; i++)
      if (isgraph(base64.at[i]) && base64.at[i] != '"' && base64.at[i] != '\\')
        abx__buf_u8(&text, base64.at[i]);
    abx__buf_u8(&text, '"');
  }
  abx__buf_text(&text, "]}\n");
  abx__vfs_buf(tree, chromium, &text);
  for (size_t i = 0; i < ABX__COUNT(others); i++) abx__vfs_link(tree, others[i], chromium);
}

static void give_to(const abx__account *account, abx__vfs_entry *vfs_entry) {
  if (vfs_entry) vfs_entry->uid = account->uid, vfs_entry->gid = account->gid;
}

static void add_nss_store(abx__vfs *tree, const mbedtls_x509_crt *ca, const abx__account *account) {
  char path[PATH_MAX];
  abx__buf certificates = {0}, keys = {0};
  abx__trust_nss_store(&certificates, &keys, ca);
  snprintf(path, sizeof path, "%s/.pki", account->home);
  give_to(account, abx__vfs_folder(tree, path, 0700));
  snprintf(path, sizeof path, "%s/.pki/nssdb", account->home);
  give_to(account, abx__vfs_folder(tree, path, 0700));
  snprintf(path, sizeof path, "%s/.pki/nssdb/cert9.db", account->home);
  give_to(account, abx__vfs_buf(tree, path, &certificates));
  snprintf(path, sizeof path, "%s/.pki/nssdb/key4.db", account->home);
  give_to(account, abx__vfs_buf(tree, path, &keys));
}

/* The stores that are indexed by what is in a certificate. */
static int add_indexed(abx__vfs *tree, const char *ca_pem, const abx__account *account,
                       abx__error *error) {
  abx__cur pem = abx__cur_of(ca_pem, strlen(ca_pem));
  abx__buf der = {0};
  mbedtls_x509_crt roots;
  mbedtls_x509_crt_init(&roots);
  size_t count = 0;
  for (abx__cur base64; !der.bad && next_certificate(&pem, &base64);)
    count += decode(base64, &der) && mbedtls_x509_crt_parse_der(&roots, der.data, der.len) == 0;
  for (const mbedtls_x509_crt *ca = count ? &roots : NULL; ca; ca = ca->next) {
    uint32_t hash;
    char path[64];
    if (!abx__trust_subject_hash(ca, &hash)) continue;
    snprintf(path, sizeof path, "/etc/ssl/certs/%08x.0", hash);
    abx__vfs_link(tree, path, CA_FILE);
  }
  if (count) add_nss_store(tree, &roots, account);
  if (count && account->uid) add_nss_store(tree, &roots, &(abx__account){.home = "/root"});
  mbedtls_x509_crt_free(&roots);
  bool lacked_memory = der.bad;
  abx__buf_free(&der);
  if (lacked_memory) return abx__fail_memory(error);
  return count ? 0 : abx__fail(error, ABX_EPROTO, "cannot read the box's CA certificate");
}

static int set_variable(json_t *env, const char *name, const char *value) {
  return json_object_get(env, name) ? 0 : json_object_set_new(env, name, json_string(value));
}

static int set_variables(json_t *env) {
  static const char *const whole[] = {ABX__TRUST_BUNDLE_VARIABLES};
  static const char *const extra[] = {ABX__TRUST_CA_VARIABLES};
  /* For a JDK that has its own cacerts, as a downloaded one does. */
  int failed = set_variable(env, "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" JAVA_STORE);
  for (size_t i = 0; i < ABX__COUNT(whole); i++) failed |= set_variable(env, whole[i], BUNDLE);
  for (size_t i = 0; i < ABX__COUNT(extra); i++) failed |= set_variable(env, extra[i], CA_FILE);
  return failed;
}

int abx__image_add_trust(abx__vfs *tree, const char *ca_pem, const abx__account *account,
                         json_t *env, abx__error *error) {
  add_stores(tree, ca_pem);
  if (!ca_pem) return 0;
  abx__vfs_text(tree, CA_FILE, ca_pem);
  /* So that it survives update-ca-certificates and update-ca-trust. */
  abx__vfs_text(tree, "/usr/local/share/ca-certificates/agentbox.crt", ca_pem);
  abx__vfs_text(tree, "/etc/pki/ca-trust/source/anchors/agentbox.crt", ca_pem);
  add_browser_policies(tree, ca_pem);
  ABX__TRY(add_indexed(tree, ca_pem, account, error));
  return set_variables(env) ? abx__fail_memory(error) : 0;
}
