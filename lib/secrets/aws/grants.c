/* Works out what a request to AWS asks for, and whether one of a secret's grants covers that.
 *
 * A service reads the action from X-Amz-Target, from an Action parameter, or from the method and
 * the path, and ignores the others. The guest may fill in all three, so a request counts as a named
 * action only if it has that protocol's whole form, and names no other. */
#include <stdio.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/glob.h"
#include "core/text.h"
#include "secrets/aws/request.h"

enum { NAME_SIZE = 128, MAX_BUCKET = 255 };

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

typedef struct action {
  char name[NAME_SIZE]; /* or empty, if it goes by its method and path */
  size_t names;         /* how many the request gave */
  bool is_unclear;
  bool opens_session; /* S3's CreateSession, which is a GET */
  const char *method, *path;
  bool only_fetches; /* a GET or HEAD, with no body and no upgrade */
  char bucket[MAX_BUCKET + 1], source_bucket[MAX_BUCKET + 1];
} action;

static bool matches_any(abx__strings globs, const char *text) {
  for (size_t i = 0; i < globs.count; i++)
    if (abx__glob_match(globs.items[i], text, strlen(text), ABX__GLOB_POLICY)) return true;
  return false;
}

static bool is_read(const action *asked) {
  static const char *const verbs[] = {"Get",      "List",          "Describe",   "Head",   "Query",
                                      "Scan",     "Search",        "Select",     "Lookup", "Filter",
                                      "BatchGet", "BatchDescribe", "TransactGet"};
  for (size_t i = 0; i < ABX__COUNT(verbs); i++) {
    if (!abx__starts_with(asked->name, verbs[i])) continue;
    char next = asked->name[strlen(verbs[i])];
    if (next < 'a' || next > 'z') return true;
  }
  return !*asked->name && asked->only_fetches;
}

/* The box could use what these return with none of the policy's limits. Each is an action's name,
 * or a REST service's path. */
static bool is_issuer(const char *text) {
  static const char *const globs[] = {"Assume*",
                                      "Get*Token",
                                      "Get*TokenFor*",
                                      "Get*Credentials*",
                                      "GetComputeAccess",
                                      "GetInstanceAccess*",
                                      "Create*AccessKey",
                                      "Create*Credential",
                                      "Reset*Credential",
                                      "RequestUploadCredentials",
                                      "CreateLoginProfile",
                                      "UpdateLoginProfile",
                                      "CreatePresigned*Url",
                                      "/v1/authorization-token",
                                      "/clusters/*/assume-role-for-pod-identity",
                                      "/GetTemporary*Credentials",
                                      "/v*/accessgrantsinstance/dataaccess"};
  for (size_t i = 0; i < ABX__COUNT(globs); i++)
    if (abx__glob_match(globs[i], text, strlen(text), ABX__GLOB_POLICY | ABX__GLOB_ANY_CASE))
      return true;
  return false;
}

static bool issues_credentials(const action *asked) {
  return asked->opens_session || is_issuer(asked->name) || is_issuer(asked->path);
}

static void note_name(action *asked, const char *name, size_t len) {
  asked->names++;
  if (len == 0 || len >= NAME_SIZE || strspn(name, LETTERS "_-") != len)
    asked->is_unclear = true;
  else
    memcpy(asked->name, name, len + 1);
}

/* A bucket's name runs to the first slash. */
static void note_bucket(action *asked, const char *text, char out[MAX_BUCKET + 1]) {
  text += *text == '/';
  size_t len = strcspn(text, "/");
  if (*out || len > MAX_BUCKET || strspn(text, LETTERS "._-") != len || (len == 0 && *text))
    asked->is_unclear = true;
  else
    snprintf(out, MAX_BUCKET + 1, "%.*s", (int)len, text);
}

static void note_copy_source(action *asked, const char *text) {
  abx__buf source = {0};
  abx__percent_decode(&source, text, strlen(text));
  abx__buf_u8(&source, '/');
  if (source.bad || memmem(source.data, source.len, "/../", 4))
    asked->is_unclear = true;
  else
    note_bucket(asked, (const char *)source.data, asked->source_bucket);
  asked->is_unclear |= !*asked->source_bucket;
  abx__buf_free(&source);
}

static void read_parameters(action *asked, abx__cur rest, bool is_s3) {
  abx__buf key = {0}, text = {0};
  for (abx__cur name, value;
       !asked->is_unclear && abx__sigv4_next_parameter(&rest, &name, &value);) {
    abx__buf_clear(&key);
    abx__sigv4_decode(&key, name);
    const char *word = key.bad ? "_method" : (const char *)key.data;
    /* A presigned URL carries its headers as parameters. */
    asked->is_unclear |= abx__ascii_same(word, "_method") || abx__header_overrides_method(word) ||
                         abx__ascii_same(word, "x-amz-target");
    asked->opens_session |= is_s3 && abx__ascii_same(word, "session");
    if (is_s3 ? !abx__ascii_same(word, "x-amz-copy-source")
              : !abx__ascii_same(word, "action") && !abx__ascii_same(word, "operation"))
      continue;
    abx__buf_clear(&text);
    abx__sigv4_decode(&text, value);
    if (text.bad)
      asked->is_unclear = true;
    else if (is_s3)
      note_copy_source(asked, (const char *)text.data);
    else
      note_name(asked, (const char *)text.data, text.len);
  }
  abx__buf_free(&key);
  abx__buf_free(&text);
}

/* The bucket is what comes before the host's last label that is "s3" or starts with "s3-". With
 * nothing there, it is the path's first segment. */
static void read_buckets(action *asked, const char *host, const abx__headers *fields) {
  size_t len = 0;
  for (const char *dot = host; (dot = strchr(dot, '.')); dot++)
    if (abx__starts_with(dot, ".s3.") || abx__starts_with(dot, ".s3-")) len = (size_t)(dot - host);
  if (len)
    snprintf(asked->bucket, sizeof asked->bucket, "%.*s", (int)len, host);
  else
    note_bucket(asked, asked->path, asked->bucket);
  for (size_t i = 0; i < fields->count; i++)
    if (abx__ascii_same(fields->items[i].name, "x-amz-copy-source"))
      note_copy_source(asked, fields->items[i].value);
}

/* The NAME of /service/SERVICE/operation/NAME, which is the CBOR protocol's path; or "". */
static const char *name_in_path(const char *path) {
  if (!abx__starts_with(path, "/service/")) return "";
  const char *rest = strchrnul(path + strlen("/service/"), '/');
  return abx__starts_with(rest, "/operation/") ? rest + strlen("/operation/") : "";
}

/* Servers differ over a semicolon, and over another charset or coding. */
static void read_form(action *asked, const abx__headers *fields, abx__cur body) {
  const char *charset = strchr(abx__headers_get(fields, "content-type"), '=');
  asked->is_unclear |= memchr(body.at, ';', body.left) ||
                       (charset && !abx__ascii_same(charset + 1, "utf-8")) ||
                       abx__headers_get(fields, "content-encoding");
  read_parameters(asked, body, false);
}

static void read_name(action *asked, const abx__headers *fields, abx__cur body) {
  const char *type = abx__headers_get(fields, "content-type");
  const char *target = abx__headers_get(fields, "x-amz-target");
  bool is_post = !strcmp(asked->method, "POST"), is_root = !strcmp(asked->path, "/"), fits = true;
  bool is_form = abx__list_has_word(type, "application/x-www-form-urlencoded");
  if (is_form) read_form(asked, fields, body);
  if (target) {
    const char *name = strrchr(target, '.') ? strrchr(target, '.') + 1 : target;
    note_name(asked, name, strlen(name));
    fits = is_post && is_root && type && abx__starts_with(type, "application/x-amz-json-") &&
           !target[strspn(target, LETTERS "._-")];
  } else if (abx__headers_get(fields, "smithy-protocol")) {
    note_name(asked, name_in_path(asked->path), strlen(name_in_path(asked->path)));
    fits = is_post && (type ? !strcmp(type, "application/cbor") : body.left == 0);
  } else if (is_root && !asked->only_fetches) {
    fits = asked->names && is_post && (is_form || body.left == 0);
  } else if (!asked->only_fetches && !is_issuer(asked->name)) {
    *asked->name = '\0'; /* some REST services have a parameter called Operation */
  }
  asked->is_unclear |= !fits || asked->names > 1 ||
                       abx__headers_count(fields, "x-amz-target") > 1 ||
                       abx__headers_count(fields, "content-type") > 1;
}

/* These serve their customers' own paths, where any request could pass for a named action. */
static bool goes_by_path(const char *service) {
  static const char *const names[] = {"execute-api", "lambda",           "es",
                                      "appsync",     "vpc-lattice-svcs", "neptune-db"};
  return abx__strings_contain((abx__strings){names, ABX__COUNT(names)}, service);
}

static void read_action(action *asked, const abx__aws_request *aws, const abx__question *question,
                        const abx__head *head, abx__cur body) {
  const abx__headers *fields = question->headers;
  bool has_body = aws->is_s3 ? head->length > 0 || head->chunked : body.left > 0;
  *asked = (action){.method = question->method, .path = question->path};
  asked->only_fetches = (!strcmp(asked->method, "GET") || !strcmp(asked->method, "HEAD")) &&
                        !has_body && !head->websocket;
  for (size_t i = 0; i < fields->count; i++)
    asked->is_unclear |= abx__header_overrides_method(fields->items[i].name) ||
                         abx__header_overrides_path(fields->items[i].name);
  read_parameters(asked, abx__cur_of(aws->query.data, aws->query.len), aws->is_s3);
  if (aws->is_s3)
    read_buckets(asked, question->host ? question->host : "", fields);
  else if (goes_by_path(aws->service))
    *asked->name = '\0';
  else
    read_name(asked, fields, body);
}

/* A wide glob, such as "Get*", does not name an action that issues credentials. */
static bool names_action(const abx__aws_grant *grant, const action *asked) {
  const char *text = *asked->name ? asked->name : asked->path;
  size_t len = strlen(asked->method);
  for (size_t i = 0; i < grant->actions.count; i++) {
    const char *glob = grant->actions.items[i];
    if (!*asked->name) {
      if (!abx__starts_with(glob, asked->method) || glob[len] != ' ') continue;
      glob += len + 1;
    }
    if (abx__glob_match(glob, text, strlen(text), ABX__GLOB_POLICY) &&
        (!issues_credentials(asked) || is_issuer(glob) || !strcmp(glob, text)))
      return true;
  }
  return false;
}

/* How far a request gets with one grant. */
typedef enum outcome { NO_SERVICE, NO_REGION, NO_BUCKET, NO_ACTION, GRANTED } outcome;

static outcome try_grant(const abx__aws_grant *grant, const abx__aws_request *aws,
                         const action *asked) {
  if (!abx__strings_contain(grant->services, aws->service)) return NO_SERVICE;
  if (!matches_any(grant->regions, aws->region)) return NO_REGION;
  if (aws->is_s3 && !matches_any(grant->buckets, asked->bucket)) return NO_BUCKET;
  bool is_covered = !issues_credentials(asked) && (grant->write || is_read(asked));
  return is_covered || names_action(grant, asked) ? GRANTED : NO_ACTION;
}

static outcome try_grants(const abx__aws_request *aws, const action *asked) {
  outcome best = NO_SERVICE;
  for (size_t i = 0; i < aws->secret->setting->aws.count; i++) {
    outcome one = try_grant(&aws->secret->setting->aws.items[i], aws, asked);
    if (one > best) best = one;
  }
  return best;
}

static int refuse_action(const abx__aws_request *aws, const action *asked, abx__error *error) {
  char what[2 * NAME_SIZE];
  snprintf(what, sizeof what, "%s%s%s", *asked->name ? asked->name : ABX__SHOWN(asked->method),
           *asked->name ? "" : " ", *asked->name ? "" : ABX__SHOWN(asked->path));
  if (issues_credentials(asked))
    return abx__fail(error, ABX_EPOLICY,
                     "%s:%s would give the box real credentials, so the policy must name it in "
                     "`actions`",
                     aws->service, what);
  return abx__fail(error, ABX_EPOLICY,
                   "the policy lets the box only read from AWS's %s; %s needs write = true, or "
                   "an entry in `actions`",
                   aws->service, what);
}

int abx__aws_check_grants(const abx__aws_request *aws, const abx__question *question,
                          const abx__head *head, abx__cur body, abx__error *error) {
  action asked;
  read_action(&asked, aws, question, head, body);
  if (asked.is_unclear)
    return abx__fail(error, ABX_EPOLICY,
                     "it does not name exactly one AWS %s in the usual way, so the host cannot "
                     "tell what it would sign",
                     aws->is_s3 ? "bucket and method" : "action");
  outcome result = try_grants(aws, &asked);
  if (result == GRANTED && *asked.source_bucket) {
    memcpy(asked.bucket, asked.source_bucket, sizeof asked.bucket);
    asked.only_fetches = true;
    result = try_grants(aws, &asked);
  }
  if (result == GRANTED) return 0;
  if (result == NO_ACTION) return refuse_action(aws, &asked, error);
  if (result == NO_BUCKET && !*asked.bucket)
    return abx__fail(error, ABX_EPOLICY, "listing all buckets needs \"*\" among the policy's");
  return abx__fail(error, ABX_EPOLICY, "the AWS %s %s is not among the policy's",
                   result == NO_SERVICE  ? "service"
                   : result == NO_REGION ? "region"
                                         : "bucket",
                   result == NO_SERVICE  ? aws->service
                   : result == NO_REGION ? aws->region
                                         : asked.bucket);
}
