/* Checks a policy's MCP servers, and makes their rules. */
#include "policy/mcp.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "core/tokens.h"
#include "policy/state.h"

enum { MAX_NAME = 63, MIN_TOKEN = 16, MAX_SHORT_WORD = 5, MAX_NUMBER = 8 };

static json_t *read_name(abx__item item) {
  const char *text = abx__item_text(item);
  if (!*text || strlen(text) > MAX_NAME ||
      text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_")])
    return abx__item_refuse(item, "a server's name has lower-case letters, digits, - and _");
  return json_incref(item.value);
}

static json_t *read_variable(abx__item item) {
  const char *text = abx__item_text(item);
  return *text && !strchr(text, '=') ? json_incref(item.value)
                                     : abx__item_expect(item, "a name without =");
}

static json_t *read_texts(abx__item item) {
  return abx__read_map(item, read_variable, abx__read_string);
}

/* Returns the path, or NULL if no rule can name the address. */
static const char *parse_url(const char *url, abx__target *target) {
  bool tls = abx__starts_with(url, "https://");
  if (!tls && !abx__starts_with(url, "http://")) return NULL;
  const char *start = strchr(url, '/') + 2, *path = start + strcspn(start, "/");
  char authority[ABX__TARGET_TEXT_SIZE];
  snprintf(authority, sizeof authority, "%.*s", (int)(path - start), start);
  if (strpbrk(url, "?#*={}\\ ") || abx__target_parse(authority, target, NULL) < 0 ||
      target->first_port != target->last_port)
    return NULL;
  if (!target->first_port) target->first_port = target->last_port = tls ? 443 : 80;
  static const char *const loopback[][2] = {
      {"localhost", "localhost"}, {"127.0.0.1", "127.0.0.1"}, {"[::1]", "::1"}};
  for (size_t i = 0; i < ABX__COUNT(loopback); i++) {
    if (!abx__starts_with(authority, loopback[i][0]) ||
        !strchr(":", authority[strlen(loopback[i][0])]))
      continue;
    target->kind = ABX__HOST_NAME;
    snprintf(target->name, sizeof target->name, "localhost");
    snprintf(target->to_host, sizeof target->to_host, "%s", loopback[i][1]);
  }
  return *path ? path : "/";
}

/* Whether these letters and digits are like "release", "ubuntu2204" or "MyServer". */
static bool is_word(const char *text, size_t len) {
  size_t letters = 0, capitals = 0;
  for (; letters < len && !abx__ascii_digit(text[letters]); letters++)
    capitals += text[letters] != abx__ascii_lower(text[letters]);
  if (len <= MAX_SHORT_WORD) return true;
  return len - letters <= MAX_NUMBER && strspn(text + letters, "0123456789") == len - letters &&
         (capitals == letters || 3 * capitals <= letters);
}

static bool holds_token(const char *path) {
  abx__cur whole = abx__cur_of(path, strlen(path));
  if (abx__token_next(&whole, &(abx__token){0})) return true;
  size_t segment = 0;
  for (size_t len; *path; path += len ? len : 1) {
    if (*path == '/') segment = strcspn(path + 1, "/");
    for (len = 0; abx__ascii_alnum(path[len]);) len++;
    if (segment >= MIN_TOKEN && !is_word(path, len)) return true;
  }
  return false;
}

/* The value is not quoted back, since it may hold a token. */
static json_t *read_url(abx__item item) {
  const char *text = abx__item_text(item);
  const char *path = text ? parse_url(text, &(abx__target){0}) : NULL;
  if (!path)
    return abx__item_refuse(item,
                            "must be like \"https://mcp.example.com/mcp\", with no login or query");
  if (holds_token(path))
    return abx__item_refuse(item,
                            "seems to hold a token, which the box would see; write TOKEN in its "
                            "place, and add a secret with segment = \"TOKEN\"");
  return json_incref(item.value);
}

static const char *contradiction(const json_t *server) {
  bool runs = json_array_size(json_object_get(server, "command")) > 0;
  if (runs == (json_object_get(server, "url") != NULL)) return "must have either command or url";
  if (runs ? json_object_get(server, "headers") != NULL
           : json_object_get(server, "env") || json_object_get(server, "cwd"))
    return "env and cwd go with command, and headers with url";
  if (!json_array_size(json_object_get(server, "tools")) &&
      !json_array_size(json_object_get(server, "ask")))
    return "needs tools = { ... }: those that the agent may call";
  return NULL;
}

static json_t *read_words(abx__item item) { return abx__read_list(item, abx__read_string); }

static json_t *read_server(abx__item item) {
  static const abx__field fields[] = {
      {"command", read_words},       {"env", read_texts},
      {"cwd", abx__read_host_path},  {"url", read_url},
      {"headers", read_texts},       {"tools", abx__read_word, true},
      {"ask", abx__read_word, true}, {0}};
  json_t *server = abx__read_record(item, fields);
  const char *problem = server ? contradiction(server) : NULL;
  if (!problem) return server;
  json_decref(server);
  return abx__item_refuse(item, "%s", problem);
}

json_t *abx__read_mcp_servers(abx__item item) {
  return abx__read_map(item, read_name, read_server);
}

static int add_rule(abx__policy *policy, const char *name, json_t *server) {
  abx__target target;
  const char *path = parse_url(abx__json_string_or_empty(server, "url"), &target);
  json_t *rule = path ? abx__rule_source(&target) : NULL;
  json_t *limits =
      json_pack("{s[sss] s[s] s{s{ss sO* sO*}}}", "methods", "POST", "GET", "DELETE", "paths", path,
                "body", "mcp", "server", name, "tools", json_object_get(server, "tools"), "ask",
                json_object_get(server, "ask"));
  int rc = json_object_update(rule, limits);
  if (rc == 0) rc = abx__rules_add(&policy->rules, ABX__RULE_ALLOW, rule, NULL, NULL);
  if (rc == 0)
    rc = json_array_append(json_object_get(policy->merged, "allow"), json_object_get(rule, "rule"));
  json_decref(limits);
  json_decref(rule);
  return rc;
}

/* A later layer's server replaces an earlier one of its name, so that tools do not add up. */
static int gather_servers(const abx__policy *policy, json_t *servers) {
  const char *name;
  json_t *server;
  for (abx__node *node = policy->layers.first; node; node = node->next) {
    json_object_foreach(json_object_get(ABX__OWNER(node, abx__layer, node)->table, "mcp"), name,
                        server) {
      ABX__TRY(json_object_set_new(servers, name, json_copy(server)));
    }
  }
  return 0;
}

int abx__policy_settle_mcp(abx__policy *policy) {
  json_t *servers = json_object_get(policy->merged, "mcp"), *server;
  bool lends_credentials =
      !abx__json_bool(policy->merged, "no_secrets") && !abx__json_bool(policy->merged, "untrusted");
  const char *name;
  void *next;
  ABX__TRY(gather_servers(policy, servers));
  json_object_foreach_safe(servers, next, name, server) {
    bool runs = json_object_get(server, "command");
    if (runs && !lends_credentials) {
      json_object_del(servers, name);
      continue;
    }
    if (runs)
      ABX__TRY(
          json_object_set_new(server, "url", json_sprintf("http://%s.mcp.internal/mcp", name)));
    ABX__TRY(add_rule(policy, name, server));
  }
  return 0;
}

json_t *abx__policy_mcp_limits(const abx__policy *policy, const abx__question *request) {
  if (!json_object_get(policy->settings.document, "mcp")) return NULL;
  abx__body_check check = {0};
  abx__rules_find_body_check(&policy->rules, &policy->settings, request, &check);
  json_t *limits = check.format == &abx__mcp_format ? json_incref(check.limits) : NULL;
  abx__body_check_free(&check);
  return limits;
}

const json_t *abx__policy_mcp_command(const abx__policy *policy, const json_t *limits) {
  const char *name = abx__json_string_or_empty(json_array_get(limits, 0), "server");
  const json_t *server = json_object_get(json_object_get(policy->settings.document, "mcp"), name);
  return json_object_get(server, "command") ? server : NULL;
}
