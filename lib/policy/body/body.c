/* Checks a request's body as a git push, a GraphQL operation, a Git LFS batch or an MCP message.
 * The server parses the body again, so whatever it might read in another way is refused. */
#include "policy/body/body.h"

#include "core/ascii.h"
#include "core/glob.h"
#include "core/text.h"
#include "policy/body/graphql.h"
#include "policy/body/mcp.h"
#include "policy/body/push.h"

_Static_assert((int)ABX__MAX_PUSH_HEAD <= (int)ABX__MAX_CHECKED_BODY, "a push's head is all seen");

bool abx__limits_name(const json_t *limits, const char *key, const char *text) {
  bool is_unlimited = json_array_size(limits) > 0;
  for (size_t i = 0; i < json_array_size(limits); i++) {
    const json_t *limit = json_array_get(limits, i);
    const json_t *globs = key ? json_object_get(limit, key) : limit;
    is_unlimited &= json_is_true(limit);
    for (size_t j = 0; j < json_array_size(globs); j++)
      if (abx__glob_match(json_string_value(json_array_get(globs, j)), text, strlen(text),
                          ABX__GLOB_POLICY))
        return true;
  }
  return is_unlimited;
}

static int check_push(abx__body_check *check, const abx__question *request, abx__cur body,
                      bool whole, abx__error *error) {
  (void)request;
  abx__push push = {0};
  int rc = abx__push_read(&push, body, error);
  if (rc == ABX_EAGAIN) rc = abx__fail(error, ABX_EPROTO, ABX__PUSH_CUT_SHORT);
  if (rc == 0 && !push.updates && (!whole || body.left > push.len))
    rc = abx__fail(error, ABX_EPROTO, "the push goes on after an empty list of ref updates");
  if (rc == 0) rc = abx__push_judge(&push, check->limits, error);
  if (rc < 0 && abx__push_reject(&push, error->text, &check->reply))
    check->reply_type = "application/x-git-receive-pack-result";
  check->ref_updates = push.updates ? json_incref(push.updates) : rc < 0 ? json_array() : NULL;
  abx__push_free(&push);
  return rc;
}

static bool has_type(const abx__headers *headers, const char *type) {
  static const char *const endings[] = {"", ";charset=utf-8", "; charset=utf-8"};
  if (abx__headers_count(headers, "content-type") != 1) return false;
  const char *value = abx__headers_get(headers, "content-type");
  for (size_t i = 0; abx__starts_with(value, type) && i < ABX__COUNT(endings); i++)
    if (abx__ascii_same(value + strlen(type), endings[i])) return true;
  return false;
}

/* Some servers match keys in any letter case, so each key must be one of `keys`. */
static int read_map(const abx__question *request, abx__cur body, bool whole, const char *type,
                    const char *const *keys, json_t **out, abx__error *error) {
  if (!has_type(request->headers, type))
    return abx__fail(error, ABX_EPROTO, "the body's Content-Type must be %s", type);
  if (!whole)
    return abx__fail(error, ABX_ELIMIT, "a body of over %s cannot be checked",
                     ABX__SIZE_TEXT(ABX__MAX_CHECKED_BODY));
  *out = json_loadb((const char *)body.at, body.left, JSON_REJECT_DUPLICATES, NULL);
  if (!json_is_object(*out))
    return abx__fail(error, ABX_EPROTO, "the body must be one JSON object, with no key twice");
  const char *key;
  json_t *value;
  json_object_foreach(*out, key, value) {
    const char *const *known = keys;
    while (*known && strcmp(*known, key) != 0) known++;
    if (!*known)
      return abx__fail(error, ABX_EPROTO, "the body has the unknown key %s", ABX__SHOWN(key));
  }
  return 0;
}

static int check_operations(const json_t *limits, const char *document, abx__error *error) {
  if (!document) return abx__fail(error, ABX_EPROTO, "the body has no GraphQL query");
  json_t *fields = json_array();
  int rc = abx__graphql_mutations(abx__cur_of(document, strlen(document)), fields, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(fields); i++) {
    const char *field = json_string_value(json_array_get(fields, i));
    if (!abx__limits_name(limits, "mutations", field))
      rc = abx__fail(error, ABX_EPOLICY, "no rule allows the GraphQL mutation %.100s", field);
  }
  json_decref(fields);
  return rc;
}

static int check_graphql(abx__body_check *check, const abx__question *request, abx__cur body,
                         bool whole, abx__error *error) {
  static const char *const keys[] = {"query", "variables", "operationName", NULL};
  json_t *map = NULL;
  int rc = read_map(request, body, whole, "application/json", keys, &map, error);
  if (rc == 0) rc = check_operations(check->limits, abx__json_string(map, "query"), error);
  json_decref(map);
  return rc;
}

static int check_lfs(abx__body_check *check, const abx__question *request, abx__cur body,
                     bool whole, abx__error *error) {
  static const char *const keys[] = {"operation", "objects", "transfers", "ref", "hash_algo", NULL};
  json_t *map = NULL;
  int rc = read_map(request, body, whole, "application/vnd.git-lfs+json", keys, &map, error);
  const char *operation = abx__json_string_or_empty(map, "operation");
  if (rc == 0 && !abx__limits_name(check->limits, NULL, operation))
    rc = abx__fail(error, ABX_EPOLICY, "no rule allows the Git LFS operation \"%.100s\"",
                   ABX__SHOWN(operation));
  json_decref(map);
  return rc;
}

static int check_mcp(abx__body_check *check, const abx__question *request, abx__cur body,
                     bool whole, abx__error *error) {
  static const char *const keys[] = {"jsonrpc", "id", "method", "params", "result", "error", NULL};
  json_t *map = NULL;
  int rc = read_map(request, body, whole, "application/json", keys, &map, error);
  if (rc == 0) rc = abx__mcp_check(check, request->headers, map, error);
  json_decref(map);
  return rc;
}

const abx__body_format abx__push_format = {"push", check_push};
const abx__body_format abx__mcp_format = {"mcp", check_mcp};

const abx__body_format *abx__body_format_of(const json_t *body) {
  static const abx__body_format graphql = {"graphql", check_graphql}, lfs = {"lfs", check_lfs};
  static const abx__body_format *const formats[] = {&abx__push_format, &graphql, &lfs,
                                                    &abx__mcp_format};
  for (size_t i = 0; i < ABX__COUNT(formats); i++)
    if (json_object_get(body, formats[i]->name)) return formats[i];
  return NULL;
}

int abx__body_check_run(abx__body_check *check, const abx__question *request, abx__cur body,
                        bool whole, abx__error *error) {
  /* Many servers take a parameter in place of the body's field of that name. */
  if (request->query && *request->query)
    return abx__fail(error, ABX_EPROTO, "a request whose body is checked may not have a query");
  if (request->headers && abx__headers_get(request->headers, "content-encoding"))
    return abx__fail(error, ABX_ENOTSUP, "a body with a Content-Encoding cannot be checked");
  return whole && !body.left ? 0 : check->format->check(check, request, body, whole, error);
}

void abx__body_check_free(abx__body_check *check) {
  json_decref(check->ref_updates);
  abx__buf_free(&check->reply);
  json_decref(check->limits);
  *check = (abx__body_check){0};
}
