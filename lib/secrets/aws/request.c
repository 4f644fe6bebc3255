/* Reads the scope of the guest's signature, and puts the host's signature in its place. */
#include "secrets/aws/request.h"

#include <stdio.h>
#include <time.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/text.h"
#include "secrets/aws/keys.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

abx__secret_set abx__aws_secrets(const abx__secrets *secrets) {
  abx__secret_set found = 0;
  for (size_t i = 0; i < secrets->count; i++)
    if (secrets->items[i].setting->aws.count) found |= (abx__secret_set)1 << i;
  return found;
}

static int refuse(abx__error *error, const char *why) {
  return abx__fail(error, ABX_EPOLICY, "%s", why);
}

static int refuse_algorithm(abx__error *error) {
  return refuse(error, "the host signs only with AWS Signature Version 4 (" ALGORITHM
                       "), so set the client to that; for S3 in boto3 it is called s3v4");
}

static bool is_signing_parameter(const char *name) {
  static const char *const names[] = {
      "x-amz-algorithm",     "x-amz-credential", "x-amz-date",           "x-amz-expires",
      "x-amz-signedheaders", "x-amz-signature",  "x-amz-content-sha256", "x-amz-security-token"};
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (abx__ascii_same(name, names[i])) return true;
  return false;
}

/* The rest of the query is spelt as it is signed, so that the server reads it as we do. */
static int read_query(abx__aws_request *aws, const char *query, abx__buf *credential,
                      abx__error *error) {
  abx__buf decoded = {0};
  int rc = 0;
  abx__cur rest = abx__cur_of(query, query ? strlen(query) : 0), name, value;
  while (rc == 0 && abx__sigv4_next_parameter(&rest, &name, &value)) {
    abx__buf_clear(&decoded);
    abx__sigv4_decode(&decoded, name);
    const char *text = (const char *)decoded.data;
    if (decoded.bad) {
      rc = abx__fail_memory(error);
    } else if (abx__ascii_same(text, "awsaccesskeyid") ||
               (abx__ascii_same(text, "x-amz-algorithm") &&
                (value.left != strlen(ALGORITHM) ||
                 memcmp(value.at, ALGORITHM, value.left) != 0))) {
      rc = refuse_algorithm(error);
    } else if (abx__ascii_same(text, "x-amz-credential")) {
      abx__sigv4_decode(credential, value);
    } else if (!is_signing_parameter(text)) {
      if (aws->query.len) abx__buf_u8(&aws->query, '&');
      abx__sigv4_respell(&aws->query, name);
      if (name.at + name.left != value.at) abx__buf_u8(&aws->query, '=');
      abx__sigv4_respell(&aws->query, value);
    }
  }
  abx__buf_free(&decoded);
  return rc == 0 && (aws->query.bad || credential->bad) ? abx__fail_memory(error) : rc;
}

/* Takes a name and the slash after it. */
static bool take_name(const char **text, char out[ABX__AWS_NAME_SIZE]) {
  size_t len = strspn(*text, NAME_CHARACTERS);
  if (len == 0 || len >= ABX__AWS_NAME_SIZE || (*text)[len] != '/') return false;
  memcpy(out, *text, len);
  out[len] = '\0';
  *text += len + 1;
  return true;
}

/* KEY/DATE/REGION/SERVICE/aws4_request */
static int read_scope(abx__aws_request *aws, const abx__credentials *credentials,
                      abx__secret_set signers, const char *text, abx__error *error) {
  abx__secret *secret = NULL, *all = credentials->secrets->items;
  for (size_t i = 0; i < credentials->secrets->count; i++)
    if (signers >> i & 1 && abx__starts_with(text, all[i].placeholder)) secret = &all[i];
  if (!secret)
    return abx__fail(error, ABX_EPOLICY,
                     "it is signed with an AWS key that is not this box's; %s takes only the "
                     "placeholder in $%s",
                     credentials->host, all[__builtin_ctzll(signers)].name);
  if (!credentials->tls) return refuse(error, "the host signs only requests over HTTPS");
  text += strlen(secret->placeholder);
  char date[ABX__AWS_NAME_SIZE];
  if (*text++ != '/' || !take_name(&text, date) || !take_name(&text, aws->region) ||
      !take_name(&text, aws->service) || !abx__starts_with(text, "aws4_request"))
    return refuse(error, "its signature's scope is not DATE/REGION/SERVICE/aws4_request");
  aws->secret = secret;
  aws->is_s3 = abx__sigv4_is_s3(aws->service);
  return 0;
}

/* S3 checks a body against the hash that the request declares, so its bodies need not be held. */
static int read_declared_hash(abx__aws_request *aws, const abx__headers *fields, bool is_presigned,
                              abx__error *error) {
  const char *declared = abx__headers_get(fields, "x-amz-content-sha256");
  if (declared && abx__starts_with(declared, "STREAMING-AWS4-"))
    return refuse(error,
                  "each chunk of its body has a signature of its own, which the host cannot "
                  "replace; turn off the client's payload signing or chunked encoding");
  if (!declared && is_presigned) declared = "UNSIGNED-PAYLOAD";
  if (!declared || !aws->is_s3) return 0;
  uint8_t hash[ABX__HASH_SIZE];
  if (strcmp(declared, "UNSIGNED-PAYLOAD") != 0 &&
      strcmp(declared, "STREAMING-UNSIGNED-PAYLOAD-TRAILER") != 0 &&
      !(strlen(declared) == 2 * sizeof hash && abx__unhex(hash, declared, sizeof hash)))
    return refuse(error, "its X-Amz-Content-Sha256 is not a SHA-256 hash");
  snprintf(aws->payload_hash, sizeof aws->payload_hash, "%s", declared);
  return 0;
}

/* The proxy resolves such segments, and S3 does not, so the request would reach another object. */
static bool has_dot_segment(const char *raw_target) {
  abx__buf path = {0};
  abx__percent_decode(&path, raw_target, strcspn(raw_target, "?"));
  abx__buf_u8(&path, '/');
  bool found =
      path.bad || memmem(path.data, path.len, "/./", 3) || memmem(path.data, path.len, "/../", 4);
  abx__buf_free(&path);
  return found;
}

int abx__aws_claim(abx__aws_request *aws, const abx__credentials *credentials,
                   const abx__question *question, const char *raw_target, abx__error *error) {
  abx__secret_set signers = credentials->bound & abx__aws_secrets(credentials->secrets);
  if (!signers) return 0;
  abx__headers *fields = question->headers;
  const char *authorization = abx__headers_get(fields, "authorization"), *scope = NULL;
  if (authorization && abx__starts_with(authorization, "AWS")) {
    scope = strstr(authorization, "Credential=");
    if (!scope || !abx__starts_with(authorization, ALGORITHM " ")) return refuse_algorithm(error);
    scope += strlen("Credential=");
  }
  abx__buf presigned = {0};
  int rc = read_query(aws, question->query, &presigned, error);
  bool is_presigned = presigned.len > 0;
  if (is_presigned) scope = (const char *)presigned.data;
  if (rc == 0 && scope) rc = read_scope(aws, credentials, signers, scope, error);
  abx__buf_free(&presigned);
  if (rc < 0 || !aws->secret) return rc;

  if (aws->is_s3 && has_dot_segment(raw_target))
    return refuse(error, "the host cannot sign for an S3 key with . or .. between its slashes");
  ABX__TRY(read_declared_hash(aws, fields, is_presigned, error));
  abx__headers_set(fields, "authorization", NULL);
  abx__headers_set(fields, "x-amz-security-token", NULL);
  abx__hash_start(&aws->hash);
  return 0;
}

int abx__aws_hash_body(abx__aws_request *aws, abx__pipe *body, abx__error *error) {
  if (*aws->payload_hash) return 0;
  if (body->data.len > ABX__AWS_MAX_BODY)
    return refuse(error, "its body is over 32 MiB, the most that the host holds to sign");
  if (body->data.len > aws->hashed)
    abx__hash_add(&aws->hash, body->data.data + aws->hashed, body->data.len - aws->hashed);
  aws->hashed = body->data.len;
  if (!body->ended) return ABX_EAGAIN;
  uint8_t hash[ABX__HASH_SIZE];
  abx__hash_finish(&aws->hash, hash);
  abx__hex(aws->payload_hash, hash, sizeof hash);
  abx__headers_free(&body->trailers); /* they would be neither checked nor signed */
  return 0;
}

static bool is_signed(const abx__header *field) {
  char start[sizeof "x-amz-"] = "";
  memcpy(start, field->name, ABX__MIN(field->name_len, sizeof start - 1));
  return abx__ascii_same(start, "x-amz-") || abx__ascii_same(field->name, "content-type") ||
         abx__ascii_same(field->name, "content-md5");
}

int abx__aws_sign(const abx__aws_request *aws, const char *method, const char *authority,
                  const char *path, abx__headers *fields) {
  abx__aws_keys keys = abx__aws_keys_of(aws->secret->value);
  char now[ABX__SIGV4_TIME_SIZE];
  struct tm date;
  strftime(now, sizeof now, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &date));
  ABX__TRY(abx__headers_set(fields, "X-Amz-Date", now));
  if (keys.token.left)
    ABX__TRY(abx__headers_set(fields, "X-Amz-Security-Token", (const char *)keys.token.at));
  if (aws->is_s3 || abx__headers_get(fields, "x-amz-content-sha256"))
    ABX__TRY(abx__headers_set(fields, "X-Amz-Content-Sha256", aws->payload_hash));

  abx__header chosen[ABX__MAX_HEADERS + 1];
  chosen[0] = (abx__header){"host", (char *)authority, strlen("host"), strlen(authority)};
  abx__sigv4_request request = {.method = method,
                                .path = path,
                                .query = (const char *)aws->query.data,
                                .fields = chosen,
                                .field_count = 1,
                                .payload_hash = aws->payload_hash,
                                .time = now,
                                .region = aws->region,
                                .service = aws->service};
  for (size_t i = 0; i < fields->count; i++)
    if (is_signed(&fields->items[i])) chosen[request.field_count++] = fields->items[i];
  abx__buf value = {0};
  abx__sigv4_sign(&request, keys.id, keys.secret, &aws->secret->signing_key, &value);
  int rc =
      value.bad ? ABX_ENOMEM : abx__headers_set(fields, "Authorization", (const char *)value.data);
  abx__buf_free(&value);
  return rc;
}

void abx__aws_mask_quoted_token(const abx__headers *sent, abx__masker *masker) {
  const char *token = abx__headers_get(sent, "x-amz-security-token");
  abx__buf hex = {0};
  for (; token && *token; token++) abx__buf_printf(&hex, hex.len ? " %02x" : "%02x", *token);
  if (hex.len) abx__masker_add(masker, hex.data, hex.len);
  masker->patterns.bad |= hex.bad;
  abx__wipe_buf(&hex);
}
