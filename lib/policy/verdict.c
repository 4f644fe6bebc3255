/* Evaluates the allow and deny rules for a question. */
#include "policy/verdict.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "core/text.h"

#define EACH_RULE(rule, candidates)                            \
  for (size_t level = 0; level < (candidates)->count; level++) \
    for (const abx__rule *(rule) = (candidates)->hosts[level]; (rule); (rule) = (rule)->older)

/* One question against the rules of its host. */
typedef struct inquiry {
  const abx__question *question;
  abx__protocol protocol;
  abx__candidates candidates;
  bool loosened, climbs;
  abx__buf loose_path;
} inquiry;

void abx__verdict_allow(abx__verdict *verdict, const char *rule) {
  verdict->allowed = true;
  verdict->unnamed = false;
  verdict->rule = rule;
  verdict->reason[0] = '\0';
}

void abx__verdict_deny(abx__verdict *verdict, const char *rule, const char *format, ...) {
  char text[2 * sizeof verdict->reason];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  abx__escape_into(verdict->reason, sizeof verdict->reason, text, strlen(text));
  verdict->allowed = verdict->unnamed = verdict->hook_failed = false;
  verdict->rule = rule;
}

static void begin(inquiry *in, const abx__rules *rules, const abx__question *question,
                  const abx__address *resolved) {
  in->question = question;
  in->protocol = question->hook == ABX__ON_CONNECT ? question->protocol : ABX__TCP;
  in->loosened = in->climbs = false;
  in->loose_path = (abx__buf){0};
  abx__rules_find(rules, resolved ? NULL : question->host, resolved ? resolved : &question->address,
                  &in->candidates);
}

static bool covers(const inquiry *in, const abx__rule *rule) {
  return abx__rule_covers(rule, in->protocol, in->question->port);
}

static bool is_about_requests(const abx__rule *rule) { return rule->methods || rule->paths; }
static bool is_web_port(uint16_t port) { return port == 80 || port == 443; }

static bool lists_method(const abx__rule *rule, const char *method) {
  for (size_t i = 0; i < json_array_size(rule->methods); i++)
    if (abx__ascii_same(json_string_value(json_array_get(rule->methods, i)), method)) return true;
  return false;
}

/* PHP reads a dot in a parameter's name as "_". */
static bool parameter_overrides_method(const char *name) {
  return abx__ascii_same(name, "_method") || abx__ascii_same(name, ".method") ||
         abx__ascii_same(name, "$httpMethod") || abx__header_overrides_method(name);
}

/* Of the methods that a request names in headers and parameters, besides its own. */
typedef struct overrides {
  size_t count, listed;
} overrides;

static void count_override(overrides *found, const abx__rule *rule, const char *method) {
  found->count++;
  found->listed += rule && lists_method(rule, method);
}

static overrides find_overrides(const abx__question *question, const abx__rule *rule) {
  overrides found = {0};
  for (size_t i = 0; question->headers && i < question->headers->count; i++)
    if (abx__header_overrides_method(question->headers->items[i].name))
      count_override(&found, rule, question->headers->items[i].value);
  abx__buf text = {0};
  for (const char *at = question->query; at && *at; at += strspn(at, "&;")) {
    size_t len = strcspn(at, "&;");
    abx__buf_clear(&text);
    abx__percent_decode(&text, at, len);
    at += len;
    if (text.bad) count_override(&found, NULL, NULL);
    char *method = text.len && !text.bad ? memchr(text.data, '=', text.len) : NULL;
    if (!method) continue;
    *method++ = '\0';
    char *name = (char *)text.data + strspn((char *)text.data, " +");
    name[strcspn(name, "[")] = '\0';
    if (*method && parameter_overrides_method(name)) count_override(&found, rule, method);
  }
  abx__buf_free(&text);
  return found;
}

/* An allow rule must list every method that the request might be taken for, and a deny rule any. */
static bool method_matches(const abx__rule *rule, const abx__question *question) {
  if (!rule->methods) return true;
  bool listed = lists_method(rule, question->method);
  overrides others = find_overrides(question, rule);
  return rule->kind == ABX__RULE_DENY ? listed || others.listed > 0
                                      : listed && others.listed == others.count;
}

static bool lists_path(const abx__rule *rule, const char *path, size_t len, bool ignore_case) {
  unsigned flags = ABX__GLOB_POLICY | (ignore_case ? ABX__GLOB_ANY_CASE : 0);
  for (size_t i = 0; i < json_array_size(rule->paths); i++)
    if (abx__glob_match(json_string_value(json_array_get(rule->paths, i)), path, len, flags))
      return true;
  return false;
}

static bool overrides_path(const abx__headers *headers) {
  for (size_t i = 0; headers && i < headers->count; i++)
    if (abx__header_overrides_path(headers->items[i].name)) return true;
  return false;
}

static void loosen_path(inquiry *in) {
  if (!in->loosened) in->climbs = abx__url_path_loosen(in->question->path, &in->loose_path);
  in->loosened = true;
}

/* A path that some server would read as climbing ("..%2f", "..;") is beneath no allowed prefix and
 * every denied one. A deny rule also matches the loosest reading of a path, in any letter case. */
static bool path_matches(inquiry *in, const abx__rule *rule) {
  if (!rule->paths) return true;
  if (overrides_path(in->question->headers)) return rule->kind == ABX__RULE_DENY;
  const char *path = in->question->path;
  loosen_path(in);
  if (rule->kind != ABX__RULE_DENY)
    return !in->climbs && lists_path(rule, path, strlen(path), false);
  return in->climbs || lists_path(rule, path, strlen(path), true) ||
         lists_path(rule, (char *)in->loose_path.data, in->loose_path.len, true);
}

bool abx__paths_allow(json_t *paths, const abx__question *request) {
  inquiry in = {.question = request};
  bool allowed = path_matches(&in, &(abx__rule){.kind = ABX__RULE_ALLOW, .paths = paths});
  abx__buf_free(&in.loose_path);
  return allowed;
}

static bool denies(inquiry *in, const abx__rule *rule) {
  if (rule->kind != ABX__RULE_DENY || rule->withdrawn) return false;
  if (in->question->hook == ABX__ON_DNS)
    return rule->scheme == ABX__SCHEME_NONE && !rule->first_port && !is_about_requests(rule);
  if (!covers(in, rule)) return false;
  if (in->question->hook == ABX__ON_CONNECT) return !is_about_requests(rule);
  return method_matches(rule, in->question) && path_matches(in, rule);
}

static bool forbidden(inquiry *in, abx__verdict *out) {
  EACH_RULE(rule, &in->candidates) {
    if (!denies(in, rule)) continue;
    abx__verdict_deny(out, rule->text, "denied by the rule %s", rule->text);
    return true;
  }
  return false;
}

bool abx__rules_forbid(const abx__rules *rules, const abx__question *question,
                       const abx__address *resolved, abx__verdict *out) {
  inquiry in;
  begin(&in, rules, question, resolved);
  bool result = forbidden(&in, out);
  abx__buf_free(&in.loose_path);
  return result;
}

static bool named_by_a_layer(const inquiry *in) {
  EACH_RULE(rule, &in->candidates) {
    if (rule->kind == ABX__RULE_ALLOW && !rule->live) return true;
  }
  return false;
}

static bool counts(const abx__rule *rule, bool named) {
  return rule->kind == ABX__RULE_ALLOW || (rule->kind == ABX__RULE_IMPLIED && !named);
}

/* Among the rules of one host, the newest that sets an attribute decides it. */
static void take_attributes(const inquiry *in, const abx__rule *first, bool named,
                            abx__verdict *out) {
  bool has_handling = false, has_private = false;
  out->handling = ABX__INSPECT;
  out->private_ok = first->private_by_default;
  for (const abx__rule *rule = first; rule; rule = rule->older) {
    if (!counts(rule, named) || !covers(in, rule)) continue;
    if (rule->to_host && !out->to_host) {
      out->to_host = rule->to_host;
      out->to_port = rule->to_port ? rule->to_port : in->question->port;
    }
    if (rule->private_ok != ABX__UNSET && !has_private) {
      has_private = true;
      out->private_ok = rule->private_ok == ABX__YES;
    }
    if (!has_handling && (rule->scheme != ABX__SCHEME_NONE || rule->inspect != ABX__UNSET)) {
      has_handling = true;
      if (rule->scheme != ABX__SCHEME_NONE) out->handling = ABX__RAW;
      if (rule->inspect == ABX__NO) out->handling = ABX__CHECK_NAME;
    }
  }
}

/* A deny rule about requests, or a limit on bodies, can only be kept by looking at them. */
static void inspect_for_restrictions(const inquiry *in, abx__verdict *out) {
  if (in->protocol != ABX__TCP) return;
  bool is_http = out->handling != ABX__RAW || is_web_port(in->question->port);
  EACH_RULE(rule, &in->candidates) {
    bool restricts = rule->body || (rule->kind == ABX__RULE_DENY && is_about_requests(rule));
    if (restricts && covers(in, rule) && (is_http || rule->first_port))
      out->handling = ABX__INSPECT;
  }
}

static void allow_connection(const inquiry *in, bool named, abx__verdict *out) {
  EACH_RULE(rule, &in->candidates) {
    if (!counts(rule, named) || !covers(in, rule)) continue;
    abx__verdict_allow(out, rule->text);
    take_attributes(in, rule, named, out);
    return;
  }
  out->handling =
      in->protocol == ABX__TCP && is_web_port(in->question->port) ? ABX__INSPECT : ABX__RAW;
}

static void allow_only_reading(const abx__question *question, abx__verdict *out) {
  bool reads = !question->size && (abx__ascii_same(question->method, "GET") ||
                                   abx__ascii_same(question->method, "HEAD"));
  reads &= find_overrides(question, NULL).count == 0;
  out->max_upload = 0;
  if (reads)
    abx__verdict_allow(out, "connection");
  else
    abx__verdict_deny(out, "connection", "the answer allowed only GET and HEAD, with no body");
}

/* Git shows this reason to whoever ran it. A path that Lua would have to escape gets no advice. */
static bool suggest_remote(const abx__question *question, abx__verdict *out) {
  const char *path = question->path, *query = question->query ? question->query : "";
  bool posts = abx__ends_with(path, "/git-receive-pack");
  bool pushes = posts || strcmp(query, "service=git-receive-pack") == 0;
  const char *ending = posts ? "/git-receive-pack" : "/info/refs";
  if (!question->host || !abx__ends_with(path, ending) || strpbrk(path, "\"\\") ||
      (!pushes && strcmp(query, "service=git-upload-pack") != 0))
    return false;
  char port[8] = "";
  if (question->port != (question->tls ? 443 : 80))
    snprintf(port, sizeof port, ":%u", question->port);
  abx__verdict_deny(
      out, "default",
      "no rule allows this %s; add to the policy's use: { \"git\", remote = \"%s://%s%s%.*s\"%s }",
      pushes ? "push" : "fetch", question->tls ? "https" : "http", question->host, port,
      (int)(strlen(path) - strlen(ending)), path, pushes ? ", write = true" : "");
  return true;
}

/* Returns whether a rule or a read-only answer is about this host and port. */
static bool allow_request(inquiry *in, bool named, abx__verdict *out) {
  const abx__question *question = in->question;
  const abx__rule *best = NULL, *nearest = NULL;
  EACH_RULE(rule, &in->candidates) {
    if (!counts(rule, named) || !covers(in, rule)) continue;
    if (!nearest) nearest = rule;
    if (best && rule->max_upload <= best->max_upload) continue;
    if (method_matches(rule, question) && path_matches(in, rule)) best = rule;
  }
  if (best && question->size <= best->max_upload) {
    abx__verdict_allow(out, best->text);
    out->max_upload = best->max_upload;
  } else if (best) {
    abx__verdict_deny(out, best->text, "the upload of %s is over this rule's max_upload of %s",
                      ABX__SIZE_TEXT(question->size), ABX__SIZE_TEXT(best->max_upload));
  } else if (nearest) {
    if (!suggest_remote(question, out))
      abx__verdict_deny(out, "default", "no rule for %s allows %.32s %.160s", nearest->text,
                        question->method, question->path);
  } else if (question->granted == ABX__GRANTED_READING) {
    allow_only_reading(question, out);
    return true;
  } else if (question->granted) {
    abx__verdict_allow(out, "connection");
  }
  return nearest != NULL;
}

static void add_body_limit(abx__body_check *check, const abx__body_format *format, json_t *limit,
                           const char *rule) {
  if (!check->format) *check = (abx__body_check){format, json_array(), rule};
  if (format == check->format && json_array_append(check->limits, limit) < 0)
    json_array_clear(check->limits);
}

static void gather_body_limits(inquiry *in, abx__network_rule_kind matching, abx__body_check *out) {
  EACH_RULE(rule, &in->candidates) {
    const abx__body_format *format = abx__body_format_of(rule->body);
    if (!format || !covers(in, rule)) continue;
    abx__rule matcher = *rule;
    matcher.kind = matching;
    if (method_matches(&matcher, in->question) && path_matches(in, &matcher))
      add_body_limit(out, format, json_object_get(rule->body, format->name), rule->text);
  }
}

static bool names_a_limit(const abx__body_check *check) {
  for (size_t i = 0; i < json_array_size(check->limits); i++)
    if (!json_is_true(json_array_get(check->limits, i))) return true;
  return false;
}

/* An alias of the user's ssh can stand for any host, so the path alone tells the repository. */
static void inherit_ssh_limits(inquiry *in, const abx__ssh_remote *remote, abx__body_check *out) {
  if (!remote->http_paths) return;
  loosen_path(in);
  const char *path = in->loose_path.len ? (char *)in->loose_path.data : "";
  if (in->loose_path.bad ||
      lists_path(&(abx__rule){.paths = remote->http_paths}, path, in->loose_path.len, true))
    add_body_limit(out, &abx__push_format, remote->push, remote->url);
}

void abx__rules_find_body_check(const abx__rules *rules, const abx__settings *settings,
                                const abx__question *request, abx__body_check *out) {
  if (request->hook != ABX__ON_REQUEST || (!rules->checks_bodies && !settings->ssh_remotes.count))
    return;
  inquiry in;
  begin(&in, rules, request, NULL);
  gather_body_limits(&in, ABX__RULE_ALLOW, out);
  /* A wider rule may allow another spelling of the path, which a deny rule would match. */
  if (!out->format) gather_body_limits(&in, ABX__RULE_DENY, out);
  bool inherits = !names_a_limit(out);
  for (size_t i = 0; inherits && i < settings->ssh_remotes.count; i++)
    inherit_ssh_limits(&in, &settings->ssh_remotes.items[i], out);
  abx__buf_free(&in.loose_path);
}

static bool only_reads(const abx__rule *rule) {
  for (size_t i = 0; i < json_array_size(rule->methods); i++) {
    const char *method = json_string_value(json_array_get(rule->methods, i));
    if (!abx__ascii_same(method, "GET") && !abx__ascii_same(method, "HEAD")) return false;
  }
  return rule->methods != NULL;
}

const abx__rule *abx__rules_writing(const abx__rules *rules, const abx__question *connect,
                                    uint16_t last_port) {
  inquiry in;
  begin(&in, rules, connect, NULL);
  bool named = named_by_a_layer(&in);
  EACH_RULE(rule, &in.candidates) {
    if (!counts(rule, named) || only_reads(rule)) continue;
    /* The lowest port that both have is the first of one of them, or a web port. */
    const uint16_t ports[] = {connect->port, rule->first_port, 80, 443};
    for (size_t i = 0; i < ABX__COUNT(ports); i++)
      if (ports[i] >= connect->port && ports[i] <= last_port &&
          abx__rule_covers(rule, ABX__TCP, ports[i]))
        return rule;
  }
  return NULL;
}

static void deny_by_default(const inquiry *in, abx__verdict *out) {
  static const char *const schemes[] = {[ABX__TCP] = "", "udp://", "icmp://"};
  const abx__question *question = in->question;
  char address[ABX__ADDRESS_TEXT_SIZE], port[8] = "";
  if (question->port) snprintf(port, sizeof port, ":%u", question->port);
  abx__verdict_deny(
      out, "default", "no rule allows %s%s%s", schemes[in->protocol],
      question->host ? question->host : abx__address_text(&question->address, address), port);
  out->unnamed = true;
}

static abx__ruling weigh(inquiry *in, abx__verdict *out) {
  if (forbidden(in, out)) return ABX__FORBIDDEN;
  bool named = named_by_a_layer(in), explained = false;
  const abx__rule *naming = NULL;
  EACH_RULE(rule, &in->candidates) {
    if (!naming && counts(rule, named)) naming = rule;
  }
  if (in->question->hook == ABX__ON_DNS) {
    if (naming) abx__verdict_allow(out, naming->text);
  } else if (in->question->hook == ABX__ON_CONNECT) {
    allow_connection(in, named, out);
    inspect_for_restrictions(in, out);
  } else {
    explained = allow_request(in, named, out);
  }
  if (out->allowed) return ABX__ALLOWED;
  if (!explained) deny_by_default(in, out);
  return naming || explained ? ABX__NOT_ALLOWED : ABX__UNKNOWN;
}

abx__ruling abx__rules_judge(const abx__rules *rules, const abx__question *question,
                             abx__verdict *out) {
  inquiry in;
  begin(&in, rules, question, NULL);
  *out = (abx__verdict){.max_upload = UINT64_MAX};
  abx__ruling ruling = weigh(&in, out);
  abx__buf_free(&in.loose_path);
  return ruling;
}
