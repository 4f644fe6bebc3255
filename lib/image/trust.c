/* The guest's trust stores: the host's public roots and the box's CA, in each form and place that
 * tools look for them. They are part of the image's tree, so the guest does no work at start. */
#include <mbedtls/base64.h>
#include <mbedtls/md.h>
#include <stdio.h>

#include "core/fs.h"
#include "image/image.h"
#include "image/trust.h"

#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define JAVA_STORE "/etc/ssl/certs/java/cacerts"
#define CA_FILE "/etc/agentbox/ca.crt"

enum { MAX_BUNDLE = 8 * 1024 * 1024 };

static const char begin_mark[] = "-----BEGIN CERTIFICATE-----";
static const char end_mark[] = "-----END CERTIFICATE-----";

/* Where Debian, Fedora, Arch, openSUSE and Alpine keep theirs. */
static const char *const bundles[] = {BUNDLE,
                                      "/etc/pki/tls/certs/ca-bundle.crt",
                                      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                                      "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
                                      "/etc/ssl/ca-bundle.pem",
                                      "/etc/ssl/cert.pem",
                                      "/etc/pki/tls/cert.pem"};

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

static void add_host_roots(abx__buf *bundle) {
  abx__buf file = {.max = MAX_BUNDLE};
  for (size_t i = 0; i < ABX__COUNT(bundles) && bundle->len == 0; i++) {
    abx__buf_clear(&file);
    if (abx__read_file(bundles[i], &file, NULL) >= 0)
      abx__trust_bundle(bundle, abx__cur_of(file.data, file.len));
  }
  abx__buf_free(&file);
}

static void add_stores(abx__graft_tree *tree, const char *ca_pem) {
  abx__buf bundle = {0}, java = {0};
  add_host_roots(&bundle);
  if (ca_pem) abx__trust_bundle(&bundle, abx__cur_of(ca_pem, strlen(ca_pem)));
  abx__trust_java_store(&java, abx__cur_of(bundle.data, bundle.len));
  abx__graft_buf(tree, BUNDLE, &bundle);
  abx__graft_buf(tree, JAVA_STORE, &java);
  for (size_t i = 1; i < ABX__COUNT(bundles); i++) abx__graft_link(tree, bundles[i], BUNDLE);
  abx__graft_link(tree, "/etc/pki/java/cacerts", JAVA_STORE);
}

/* Browsers bring roots of their own, and take more from a policy file. */
static void add_browser_policies(abx__graft_tree *tree, const char *ca_pem) {
  static const char *const others[] = {
      "/etc/opt/chrome/policies/managed/agentbox.json",
      "/etc/opt/chrome_for_testing/policies/managed/agentbox.json"};
  static const char chromium[] = "/etc/chromium/policies/managed/agentbox.json";
  abx__graft_text(tree, "/etc/firefox/policies/policies.json",
                  "{\"policies\": {\"Certificates\": {\"Install\": [\"" CA_FILE "\"]}}}\n");
  abx__cur pem = abx__cur_of(ca_pem, strlen(ca_pem)), base64;
  if (!next_certificate(&pem, &base64)) return;
  abx__buf text = {0};
  abx__buf_text(&text, "{\"CACertificates\": [\"");
  for (size_t i = 0; i < base64.left; i++)
    if (base64.at[i] > ' ') abx__buf_u8(&text, base64.at[i]);
  abx__buf_text(&text, "\"]}\n");
  abx__graft_buf(tree, chromium, &text);
  for (size_t i = 0; i < ABX__COUNT(others); i++) abx__graft_link(tree, others[i], chromium);
}

static int set_variables(json_t *env) {
  static const char *const variables[][2] = {
      {"SSL_CERT_FILE", BUNDLE},
      {"CURL_CA_BUNDLE", BUNDLE},
      {"REQUESTS_CA_BUNDLE", BUNDLE},
      {"PIP_CERT", BUNDLE},
      {"GIT_SSL_CAINFO", BUNDLE},
      {"CARGO_HTTP_CAINFO", BUNDLE},
      {"NIX_SSL_CERT_FILE", BUNDLE},
      {"AWS_CA_BUNDLE", BUNDLE},
      {"CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", BUNDLE},
      {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE},
      {"CODEX_CA_CERTIFICATE", BUNDLE},
      {"HEX_CACERTS_PATH", BUNDLE},
      {"NODE_EXTRA_CA_CERTS", CA_FILE},
      {"DENO_CERT", CA_FILE},
      /* For a JDK that has its own cacerts, as a downloaded one does. */
      {"JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" JAVA_STORE},
  };
  int failed = 0;
  for (size_t i = 0; i < ABX__COUNT(variables); i++)
    if (!json_object_get(env, variables[i][0]))
      failed |= json_object_set_new(env, variables[i][0], json_string(variables[i][1]));
  return failed;
}

int abx__image_add_trust(abx__graft_tree *tree, const char *ca_pem, const abx__account *account,
                         json_t *env, abx__error *error) {
  (void)account;
  add_stores(tree, ca_pem);
  if (!ca_pem) return 0;
  abx__graft_text(tree, CA_FILE, ca_pem);
  /* So that it survives update-ca-certificates and update-ca-trust. */
  abx__graft_text(tree, "/usr/local/share/ca-certificates/agentbox.crt", ca_pem);
  abx__graft_text(tree, "/etc/pki/ca-trust/source/anchors/agentbox.crt", ca_pem);
  add_browser_policies(tree, ca_pem);
  return set_variables(env) ? abx__fail_memory(error) : 0;
}
