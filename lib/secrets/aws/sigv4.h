/* Signs a request with AWS Signature Version 4. No I/O. */
#pragma once

#include "http/message/headers.h"

enum { ABX__SIGV4_TIME_SIZE = sizeof "20150830T123600Z" };

typedef struct abx__sigv4_request {
  const char *method;
  const char *path, *query;  /* as they are sent; the query may be NULL */
  const abx__header *fields; /* those to sign, with Host and X-Amz-Date */
  size_t field_count;
  const char *payload_hash; /* in hex, or a word such as UNSIGNED-PAYLOAD */
  const char *time;         /* as in X-Amz-Date */
  const char *region, *service;
} abx__sigv4_request;

/* The key that was derived last, which serves one secret key, day, region and service. Zero it to
 * start, and whenever the secret key changes. */
typedef struct abx__sigv4_cache {
  char scope[160];
  uint8_t key[32];
} abx__sigv4_cache;

/* Appends the value of Authorization. Any failure sets out->bad. */
void abx__sigv4_sign(const abx__sigv4_request *request, abx__cur key_id, abx__cur secret_key,
                     abx__sigv4_cache *cache, abx__buf *out);
/* Appends a name or value of a query or a form, decoded. A plus sign is a space. */
void abx__sigv4_decode(abx__buf *out, abx__cur text);
/* Appends it in the one spelling that is signed. */
void abx__sigv4_respell(abx__buf *out, abx__cur text);
/* Takes the next "name=value" of a query or a form. False at its end. */
bool abx__sigv4_next_parameter(abx__cur *rest, abx__cur *name, abx__cur *value);
/* Whether the service is S3 under one of its names, which has its own rules for signing. */
bool abx__sigv4_is_s3(const char *service);
