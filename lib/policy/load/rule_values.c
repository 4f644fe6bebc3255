/* Checks a rule in a policy's table, which is a string or a table with a string first. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/load/globs.h"
#include "policy/load/values.h"
#include "policy/rules/rule.h"

static json_t *read_method(abx__item item) {
  const char *text = abx__item_text(item);
  char upper[32] = "";
  if (!text || strlen(text) >= sizeof upper || !abx__header_name_valid(text, strlen(text)) ||
      strchr(text, '*'))
    return abx__item_expect(item, "one method, such as \"GET\"");
  for (size_t i = 0; text[i]; i++) upper[i] = abx__ascii_upper(text[i]);
  return json_string(upper);
}

/* A misspelt method would deny nothing. These are the registered ones, and a few in common use. */
static json_t *read_denied_method(abx__item item) {
  static const char *const known[] = {"GET",
                                      "HEAD",
                                      "POST",
                                      "PUT",
                                      "DELETE",
                                      "CONNECT",
                                      "OPTIONS",
                                      "TRACE",
                                      "PATCH",
                                      "QUERY",
                                      "ACL",
                                      "BASELINE-CONTROL",
                                      "BIND",
                                      "CHECKIN",
                                      "CHECKOUT",
                                      "COPY",
                                      "LABEL",
                                      "LINK",
                                      "LOCK",
                                      "MERGE",
                                      "MKACTIVITY",
                                      "MKCALENDAR",
                                      "MKCOL",
                                      "MKREDIRECTREF",
                                      "MKWORKSPACE",
                                      "MOVE",
                                      "ORDERPATCH",
                                      "PROPFIND",
                                      "PROPPATCH",
                                      "REBIND",
                                      "REPORT",
                                      "SEARCH",
                                      "UNBIND",
                                      "UNCHECKOUT",
                                      "UNLINK",
                                      "UNLOCK",
                                      "UPDATE",
                                      "UPDATEREDIRECTREF",
                                      "VERSION-CONTROL",
                                      "BAN",
                                      "LIST",
                                      "PURGE",
                                      "TRACK"};
  json_t *method = read_method(item);
  if (!method) return NULL;
  for (size_t i = 0; i < ABX__COUNT(known); i++)
    if (strcmp(known[i], json_string_value(method)) == 0) return method;
  const char *nearest = abx__nearest(json_string_value(method), known, ABX__COUNT(known));
  json_decref(method);
  if (nearest) return abx__item_refuse(item, "unknown method; did you mean \"%s\"?", nearest);
  return abx__item_refuse(item,
                          "unknown method; leave methods out to deny all, or test r.method in "
                          "on_request");
}

json_t *abx__read_allowed_path(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || (*text != '/' && !abx__starts_with(text, "**")) || strlen(text) > ABX__MAX_GLOB)
    return abx__item_expect(item, "a path or a glob such as \"/repos/acme/**\"");
  const char *question_mark = strchr(text, '?');
  if (question_mark && strchr(question_mark, '='))
    return abx__item_refuse(item, "paths are matched without the query; use r.query in on_request");
  const char *problem = abx__granting_glob_problem(text);
  if (problem) return abx__item_refuse(item, "\"%s\": %s", ABX__SHOWN(text), problem);
  return json_incref(item.value);
}

static const abx__field allow_fields[] = {
    {"1", abx__read_string},
    {"methods", read_method, true},
    {"paths", abx__read_allowed_path, true},
    {"body", abx__read_body_limits},
    {"max_upload", abx__read_size},
    {"inspect", abx__read_bool},
    {"private", abx__read_bool},
    {"to", abx__read_string},
    {0},
};

static const abx__field deny_fields[] = {{"1", abx__read_string},
                                         {"methods", read_denied_method, true},
                                         {"paths", abx__read_denied_paths},
                                         {0}};

static const char *contradiction(const abx__target *target, const json_t *rule, bool denies) {
  json_t *methods = json_object_get(rule, "methods"), *paths = json_object_get(rule, "paths");
  json_t *inspect = json_object_get(rule, "inspect");
  bool about_requests = methods || paths || json_object_get(rule, "max_upload");
  if ((methods && !json_array_size(methods)) || (paths && !json_array_size(paths)))
    return "an empty list of methods or paths matches nothing; leave it out to match all";
  if (json_object_get(rule, "body") && (!methods || !paths))
    return "body needs methods and paths, which say where it is checked";
  if (denies && *target->to_host) return "a deny rule dials nothing";
  if (target->scheme != ABX__SCHEME_NONE && (about_requests || inspect))
    return "methods, paths, max_upload and inspect are for HTTP rules, which have no tcp://";
  if (about_requests && json_is_false(inspect))
    return "methods, paths and max_upload need inspection; remove inspect = false";
  if (!denies && !target->first_port && target->scheme != ABX__SCHEME_NONE &&
      target->scheme != ABX__SCHEME_ICMP)
    return "it needs a port: add :PORT, :FIRST-LAST or :* for all";
  return NULL;
}

static json_t *finish_rule(abx__item item, json_t *fields, bool denies) {
  const char *text = abx__json_string(fields, "1"), *to = abx__json_string(fields, "to");
  abx__target target;
  abx__error why;
  if (!text) return abx__item_refuse(item, "a rule starts with its host: { \"example.com\", ... }");
  int rc = abx__target_parse(text, &target, &why);
  if (rc == 0 && to)
    rc = *target.to_host ? abx__fail(&why, ABX_EINVAL, "it has both = and to")
                         : abx__target_parse_to(to, &target, &why);
  const char *problem = rc < 0 ? why.text : contradiction(&target, fields, denies);
  if (problem) return abx__item_refuse(item, "\"%s\": %s", ABX__SHOWN(text), problem);
  json_t *rule = abx__rule_source(&target);
  json_object_del(fields, "1");
  if (json_object_update_missing(rule, fields) == 0) return rule;
  json_decref(rule);
  return NULL;
}

static json_t *read_rule(abx__item item, bool denies) {
  if (!abx__item_text(item) && !json_is_object(item.value) && !json_is_array(item.value))
    return abx__item_expect(item, "a rule such as \"example.com\"");
  json_t *fields = json_is_string(item.value)
                       ? json_pack("{sO}", "1", item.value)
                       : abx__read_record(item, denies ? deny_fields : allow_fields);
  json_t *rule = fields ? finish_rule(item, fields, denies) : NULL;
  json_decref(fields);
  return rule;
}

json_t *abx__read_allow(abx__item item) { return read_rule(item, false); }
json_t *abx__read_deny(abx__item item) { return read_rule(item, true); }

json_t *abx__read_secret_host(abx__item item) {
  const char *text = abx__item_text(item);
  abx__target target;
  abx__error why;
  if (!text) return abx__item_expect(item, "a host");
  if (abx__target_parse(text, &target, &why) < 0)
    return abx__item_refuse(item, "\"%s\": %s", ABX__SHOWN(text), why.text);
  if (target.scheme != ABX__SCHEME_NONE || *target.to_host || target.kind == ABX__HOST_ANY ||
      target.first_port != target.last_port ||
      (target.kind == ABX__HOST_NETWORK && target.bits != 128))
    return abx__item_expect(item, "one host or *.domain, with at most a port");
  return json_string(abx__target_text(&target, (char[ABX__TARGET_TEXT_SIZE]){0}));
}
