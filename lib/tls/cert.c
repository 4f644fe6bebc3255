/* Encodes and signs X.509 certificates. */
#include "tls/cert.h"

#include <arpa/inet.h>
#include <mbedtls/asn1.h>
#include <mbedtls/oid.h>
#include <stdio.h>
#include <time.h>

#include "core/encode.h"
#include "core/hash.h"
#include "core/text.h"

enum {
  SEQUENCE = MBEDTLS_ASN1_CONSTRUCTED | MBEDTLS_ASN1_SEQUENCE,
  SET = MBEDTLS_ASN1_CONSTRUCTED | MBEDTLS_ASN1_SET,
  IMPLICIT = MBEDTLS_ASN1_CONTEXT_SPECIFIC,
  EXPLICIT = MBEDTLS_ASN1_CONTEXT_SPECIFIC | MBEDTLS_ASN1_CONSTRUCTED,
};
enum { KEY_ID_SIZE = 20, SERIAL_SIZE = 16, MAX_COMMON_NAME = 64, PEM_LINE_BYTES = 48 };

/* Makes all that was added since `start` the content of one element. */
static void wrap(abx__buf *out, size_t start, uint8_t tag) {
  size_t len = out->len - start, size = len < 0x80 ? 2 : len < 0x100 ? 3 : 4;
  if (!abx__buf_reserve(out, size)) return;
  uint8_t *at = out->data + start;
  memmove(at + size, at, len);
  at[0] = tag;
  at[1] = (uint8_t)(0x80 | (size - 2));
  if (size == 4) at[2] = (uint8_t)(len >> 8);
  at[size - 1] = (uint8_t)len;
  abx__buf_commit(out, size);
}

static void element(abx__buf *out, uint8_t tag, const void *data, size_t len) {
  size_t start = out->len;
  abx__buf_add(out, data, len);
  wrap(out, start, tag);
}

#define LITERAL(out, tag, text) element((out), (tag), (text), sizeof(text) - 1)

/* None of the identifiers used here has a zero byte. */
static void identifier(abx__buf *out, const char *oid) {
  element(out, MBEDTLS_ASN1_OID, oid, strlen(oid));
}

static void algorithm(abx__buf *out) {
  size_t start = out->len;
  identifier(out, MBEDTLS_OID_ECDSA_SHA256);
  wrap(out, start, SEQUENCE);
}

static void attribute(abx__buf *out, const char *oid, const char *text) {
  size_t start = out->len;
  identifier(out, oid);
  element(out, MBEDTLS_ASN1_UTF8_STRING, text, strlen(text));
  wrap(out, start, SEQUENCE);
  wrap(out, start, SET);
}

static void name(abx__buf *out, const char *common_name) {
  size_t start = out->len;
  attribute(out, MBEDTLS_OID_AT_ORGANIZATION, "agentbox");
  if (strlen(common_name) <= MAX_COMMON_NAME) attribute(out, MBEDTLS_OID_AT_CN, common_name);
  wrap(out, start, SEQUENCE);
}

static void moment(abx__buf *out, int64_t seconds) {
  time_t when = (time_t)seconds;
  struct tm parts;
  char text[16];
  if (!gmtime_r(&when, &parts) || strftime(text, sizeof text, "%Y%m%d%H%M%SZ", &parts) != 15)
    out->bad = true;
  else if (parts.tm_year + 1900 < 2050)
    element(out, MBEDTLS_ASN1_UTC_TIME, text + 2, 13);
  else
    element(out, MBEDTLS_ASN1_GENERALIZED_TIME, text, 15);
}

static void key_id(mbedtls_pk_context *key, uint8_t id[ABX__HASH_SIZE], abx__buf *out) {
  abx__buf der = {0};
  abx__key_write_public(key, &der);
  out->bad |= der.bad;
  abx__hash hash;
  abx__hash_start(&hash);
  abx__hash_add(&hash, der.data, der.len);
  abx__hash_finish(&hash, id);
  abx__buf_free(&der);
}

/* Its value is an element, inside one more unless `outer` is 0. */
typedef struct extension {
  const char *oid;
  bool critical;
  uint8_t outer, tag;
  const void *data;
  size_t len;
} extension;

static void add_extension(abx__buf *out, const extension *spec) {
  size_t start = out->len;
  identifier(out, spec->oid);
  if (spec->critical) LITERAL(out, MBEDTLS_ASN1_BOOLEAN, "\xff");
  size_t value = out->len;
  element(out, spec->tag, spec->data, spec->len);
  if (spec->outer) wrap(out, value, spec->outer);
  wrap(out, value, MBEDTLS_ASN1_OCTET_STRING);
  wrap(out, start, SEQUENCE);
}

static void ca_extensions(abx__buf *out) {
  static const uint8_t is_ca_with_no_ca_below[] = {1, 1, 0xff, 2, 1, 0};
  static const uint8_t signs_certificates_and_lists[] = {1, 0x06};
  add_extension(out, &(extension){MBEDTLS_OID_BASIC_CONSTRAINTS, true, 0, SEQUENCE,
                                  is_ca_with_no_ca_below, sizeof is_ca_with_no_ca_below});
  add_extension(out, &(extension){MBEDTLS_OID_KEY_USAGE, true, 0, MBEDTLS_ASN1_BIT_STRING,
                                  signs_certificates_and_lists, 2});
}

static void host_extensions(abx__buf *out, const char *host) {
  static const uint8_t signs_handshakes[] = {7, 0x80};
  add_extension(out, &(extension){MBEDTLS_OID_BASIC_CONSTRAINTS, true, 0, SEQUENCE, "", 0});
  add_extension(out, &(extension){MBEDTLS_OID_KEY_USAGE, true, 0, MBEDTLS_ASN1_BIT_STRING,
                                  signs_handshakes, 2});
  add_extension(out, &(extension){MBEDTLS_OID_EXTENDED_KEY_USAGE, false, SEQUENCE, MBEDTLS_ASN1_OID,
                                  MBEDTLS_OID_SERVER_AUTH, sizeof MBEDTLS_OID_SERVER_AUTH - 1});
  extension names = {
      MBEDTLS_OID_SUBJECT_ALT_NAME, false, SEQUENCE, IMPLICIT | 2, host, strlen(host)};
  struct in_addr address;
  if (inet_pton(AF_INET, host, &address) == 1) {
    names.tag = IMPLICIT | 7;
    names.data = &address;
    names.len = sizeof address;
  }
  add_extension(out, &names);
}

static void signed_part(const abx__cert_spec *spec, abx__buf *out) {
  uint8_t issuer_id[ABX__HASH_SIZE], subject_id[ABX__HASH_SIZE], serial[SERIAL_SIZE] = {0};
  key_id(spec->issuer, issuer_id, out);
  key_id(spec->subject, subject_id, out);
  char short_id[13], ca_name[32];
  abx__hex(short_id, issuer_id, 6);
  snprintf(ca_name, sizeof ca_name, "agentbox CA %s", short_id);
  out->bad |= abx__crypto_random(NULL, serial, sizeof serial) != 0;
  serial[0] = (serial[0] & 0x3f) | 0x40; /* positive, with no leading zero */

  size_t start = out->len;
  LITERAL(out, MBEDTLS_ASN1_INTEGER, "\x02"); /* version 3 */
  wrap(out, start, EXPLICIT | 0);
  element(out, MBEDTLS_ASN1_INTEGER, serial, sizeof serial);
  algorithm(out);
  name(out, ca_name);
  size_t validity = out->len;
  moment(out, spec->not_before);
  moment(out, spec->not_after);
  wrap(out, validity, SEQUENCE);
  name(out, spec->host ? spec->host : ca_name);
  abx__key_write_public(spec->subject, out);

  size_t extensions = out->len;
  if (spec->host)
    host_extensions(out, spec->host);
  else
    ca_extensions(out);
  add_extension(out, &(extension){MBEDTLS_OID_SUBJECT_KEY_IDENTIFIER, false, 0,
                                  MBEDTLS_ASN1_OCTET_STRING, subject_id, KEY_ID_SIZE});
  add_extension(out, &(extension){MBEDTLS_OID_AUTHORITY_KEY_IDENTIFIER, false, SEQUENCE,
                                  IMPLICIT | 0, issuer_id, KEY_ID_SIZE});
  wrap(out, extensions, SEQUENCE);
  wrap(out, extensions, EXPLICIT | 3);
  wrap(out, start, SEQUENCE);
}

void abx__cert_write(const abx__cert_spec *spec, abx__buf *out) {
  size_t start = out->len;
  signed_part(spec, out);
  size_t signed_len = out->len - start;
  algorithm(out);
  size_t signature = out->len;
  abx__buf_u8(out, 0); /* no unused bits */
  if (out->bad) return;
  abx__key_sign(spec->issuer, out->data + start, signed_len, out);
  wrap(out, signature, MBEDTLS_ASN1_BIT_STRING);
  wrap(out, start, SEQUENCE);
}

void abx__cert_write_pem(const uint8_t *der, size_t len, abx__buf *out) {
  abx__buf_text(out, "-----BEGIN CERTIFICATE-----\n");
  for (size_t at = 0; at < len; at += PEM_LINE_BYTES) {
    abx__base64_encode(out, der + at, ABX__MIN(len - at, (size_t)PEM_LINE_BYTES));
    abx__buf_text(out, "\n");
  }
  abx__buf_text(out, "-----END CERTIFICATE-----\n");
}
