/* Gives the verdict on a URL, by putting the same questions that a box would, in the same order.
 * Nothing is resolved or dialled. With no owner and no body nothing can wait, so no loop is
 * needed. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/state.h"

typedef struct url {
  abx__target target;
  bool tls;
  abx__buf path;
  char *query;
} url;

static int parse_url(char *text, url *out, abx__error *error) {
  text += strspn(text, " \t");
  text[strcspn(text, "#\r\n")] = '\0';
  char *scheme_end = strstr(text, "://");
  if (scheme_end && scheme_end != text + strcspn(text, ":/?")) scheme_end = NULL;
  char *host = scheme_end ? scheme_end + 3 : text;
  out->query = host;
  strsep(&out->query, "?");
  char *path = host + strcspn(host, "/");
  if (!abx__url_path_normalize(*path ? path : "/", *path ? strlen(path) : 1, &out->path))
    return abx__fail(error, ABX_EINVAL, "its path has a space or a control character");
  *path = '\0';
  char *at = strrchr(host, '@');
  if (at) memmove(host, at + 1, strlen(at + 1) + 1);
  abx__target *target = &out->target;
  ABX__TRY(abx__target_parse(text, target, error));
  if (target->kind == ABX__HOST_ANY || target->kind == ABX__HOST_WILDCARD || *target->to_host ||
      target->first_port != target->last_port)
    return abx__fail(error, ABX_EINVAL, "it must name one host and one port");
  if (!target->first_port && target->scheme == ABX__SCHEME_NONE) target->first_port = 443;
  if (!target->first_port && target->scheme != ABX__SCHEME_ICMP)
    return abx__fail(error, ABX_EINVAL, "it needs a port");
  out->tls = scheme_end ? abx__ascii_lower(scheme_end[-1]) == 's' : target->first_port != 80;
  return 0;
}

/* A question for the user counts as answered yes, so that a later denial is still seen. */
static bool passes(abx__policy *policy, abx__judgement *judgement, abx__hook hook, bool *asks) {
  judgement->question.hook = hook;
  abx__judge(policy, judgement);
  if (judgement->verdict.allowed || strcmp(judgement->verdict.rule, "ask") != 0)
    return judgement->verdict.allowed;
  judgement->verdict.granted = ABX__GRANTED;
  return *asks = true;
}

static json_t *report(abx__policy *policy, const abx__judgement *last,
                      const abx__verdict *connection, bool passed, bool asks) {
  static const char *const handlings[] = {
      [ABX__RAW] = "raw", [ABX__CHECK_NAME] = "passed through", [ABX__INSPECT] = "inspected"};
  const abx__verdict *verdict = &last->verdict;
  if (passed && strcmp(verdict->rule, "connection") == 0) verdict = connection;
  asks &= passed;
  json_t *result = json_pack("{sssssoss}", "verdict",
                             asks     ? "ask"
                             : passed ? "allow"
                                      : "deny",
                             "rule", asks ? "ask" : verdict->rule, "reason",
                             abx__json_text(asks ? "the user would be asked" : verdict->reason),
                             "step", abx__hook_names[last->question.hook] + strlen("on_"));
  json_object_set_new(result, "origin", abx__policy_rule_origin(policy, verdict->rule));
  if (last->reply) json_object_set_new(result, "status", json_integer(last->reply->status));
  if (!passed) return result;
  json_object_set_new(result, "handling", json_string(handlings[connection->handling]));
  if (connection->to_host)
    json_object_set_new(result, "to",
                        json_sprintf(strchr(connection->to_host, ':') ? "[%s]:%u" : "%s:%u",
                                     connection->to_host, connection->to_port));
  return result;
}

static json_t *judge_url(abx__policy *policy, const url *parsed, const char *method) {
  static const abx__protocol protocols[] = {
      [ABX__SCHEME_UDP] = ABX__UDP, [ABX__SCHEME_ICMP] = ABX__ICMP};
  const abx__target *target = &parsed->target;
  abx__headers headers = {0};
  abx__judgement judgement = {.question = {
                                  .host = target->kind == ABX__HOST_NAME ? target->name : NULL,
                                  .address = target->network,
                                  .type = "A",
                              }};
  abx__question *question = &judgement.question;
  bool asks = false, passed = !question->host || passes(policy, &judgement, ABX__ON_DNS, &asks);
  question->protocol = protocols[target->scheme];
  question->port = target->first_port;
  passed = passed && passes(policy, &judgement, ABX__ON_CONNECT, &asks);
  abx__verdict connection = judgement.verdict;
  if (passed && connection.handling == ABX__INSPECT && target->scheme != ABX__SCHEME_NONE) {
    abx__verdict_deny(&judgement.verdict, connection.rule,
                      "only HTTP and HTTPS pass on this port; check an http:// or https:// URL");
    passed = false;
  } else if (passed && connection.handling == ABX__INSPECT) {
    char authority[ABX__TARGET_TEXT_SIZE];
    abx__target_text(target, authority);
    if (question->port == (parsed->tls ? 443 : 80)) authority[strcspn(authority, ":")] = '\0';
    abx__headers_set(&headers, "Host", authority);
    question->granted = connection.granted;
    question->tls = parsed->tls;
    question->method = method;
    question->path = (char *)parsed->path.data;
    question->query = parsed->query;
    question->headers = &headers;
    passed = passes(policy, &judgement, ABX__ON_REQUEST, &asks);
  }
  json_t *result = report(policy, &judgement, &connection, passed, asks);
  abx__judge_end(&judgement);
  abx__headers_free(&headers);
  return result;
}

static int check_one(abx__policy *policy, const json_t *options, json_t **result,
                     abx__error *error) {
  ABX__TRY(abx__json_check(options, "url:string! method:string config:map", error));
  const char *text = abx__json_string(options, "url"), *given = abx__json_string(options, "method");
  char method[32] = "GET";
  if (given && (strlen(given) >= sizeof method || !abx__header_name_valid(given, strlen(given))))
    return abx__fail(error, ABX_EINVAL, "\"%s\" is not a method", ABX__SHOWN(given));
  for (size_t i = 0; given && i <= strlen(given); i++) method[i] = abx__ascii_upper(given[i]);
  url parsed = {0};
  abx__error why;
  char *copy = strdup(text);
  int rc = copy ? parse_url(copy, &parsed, &why) : abx__fail_memory(&why);
  if (rc < 0)
    abx__fail(error, rc, "cannot check \"%s\": %s", ABX__SHOWN(text), why.text);
  else if (!(*result = judge_url(policy, &parsed, method)))
    rc = abx__fail_memory(error);
  abx__buf_free(&parsed.path);
  free(copy);
  return rc;
}

int abx__policy_check(abx__policy *policy, const json_t *options, json_t **result,
                      abx__error *error) {
  json_t *requests = json_object_get(options, "requests");
  if (!requests) return check_one(policy, options, result, error);
  if (json_object_get(options, "url") || json_object_get(options, "method"))
    return abx__fail(error, ABX_EINVAL, "give either 'requests', or 'url' and 'method'");
  json_t *list = json_array(), *verdict = NULL;
  int rc = list ? 0 : abx__fail_memory(error);
  for (size_t i = 0; rc == 0 && i < json_array_size(requests); i++) {
    rc = check_one(policy, json_array_get(requests, i), &verdict, error);
    if (rc == 0 && json_array_append_new(list, verdict) < 0) rc = abx__fail_memory(error);
  }
  if (rc == 0) *result = json_incref(list);
  json_decref(list);
  return rc;
}
