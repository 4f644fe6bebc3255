/* Limits what the guest asks of an MCP server to discovery and the named tools. Some servers match
 * keys in any letter case, so a key that could be taken for another is refused. */
#include "policy/body/mcp.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

static bool is_among(const char *word, const char *const *words) {
  while (*words && strcmp(*words, word) != 0) words++;
  return *words != NULL;
}

static bool has_only(json_t *map, const char *const *keys) {
  const char *key;
  json_t *value;
  json_object_foreach(map, key, value) {
    if (!is_among(key, keys)) return false;
  }
  return json_is_object(map);
}

/* A gateway may route by the header, and the server by the body. */
static bool header_agrees(const abx__headers *headers, const char *name, const char *value) {
  size_t count = abx__headers_count(headers, name);
  return count == 0 || (count == 1 && strcmp(abx__headers_get(headers, name), value) == 0);
}

static bool is_offered(const json_t *limits, const char *tool) {
  return abx__limits_name(limits, "tools", tool) || abx__limits_name(limits, "ask", tool);
}

bool abx__mcp_is_listing(const char *method) {
  return is_among(method, (const char *[]){"initialize", "server/discover", "tools/list", NULL});
}

static int check_call(abx__body_check *check, const abx__headers *headers, json_t *call,
                      abx__error *error) {
  const char *tool = abx__json_string(call, "name");
  if (!tool || strlen(tool) >= sizeof check->tool ||
      !has_only(call, (const char *[]){"name", "arguments", "_meta", NULL}))
    return abx__fail(error, ABX_EPROTO, "an MCP call has only a tool's name, arguments and _meta");
  const json_t *given = json_object_get(call, "arguments");
  if (given && !json_is_object(given) && !json_is_null(given))
    return abx__fail(error, ABX_EPROTO, "an MCP call's arguments must be a map");
  if (!header_agrees(headers, "mcp-name", tool))
    return abx__fail(error, ABX_EPROTO, "Mcp-Name differs from the body");
  if (!is_offered(check->limits, tool))
    return abx__fail(error, ABX_EPOLICY, "the policy does not offer the MCP tool %s",
                     ABX__SHOWN(tool));
  snprintf(check->tool, sizeof check->tool, "%s", tool);
  if (!abx__limits_name(check->limits, "ask", tool)) return 0;
  char *arguments = json_dumps(given, JSON_ENSURE_ASCII);
  int len = snprintf(check->question, sizeof check->question, "it calls %s with %s",
                     ABX__SHOWN(tool), arguments ? arguments : "no arguments");
  static const char more[] = "... (cut short)";
  if (len >= (int)sizeof check->question)
    memcpy(check->question + sizeof check->question - sizeof more, more, sizeof more);
  free(arguments);
  return 0;
}

/* A list of roots would let the guest choose which of the host's folders a server works in. */
static int check_response(json_t *message, abx__error *error) {
  json_t *result = json_object_get(message, "result");
  if (result ? has_only(result, (const char *[]){"action", "content", "_meta", NULL})
             : json_object_get(message, "error") != NULL)
    return 0;
  return abx__fail(error, ABX_EPOLICY,
                   "of an MCP server's requests, only a ping or a form is answered");
}

int abx__mcp_check(abx__body_check *check, const abx__headers *headers, json_t *message,
                   abx__error *error) {
  static const char *const harmless[] = {"ping", "notifications/initialized",
                                         "notifications/cancelled", NULL};
  const char *method = abx__json_string_or_empty(message, "method");
  if (!header_agrees(headers, "mcp-method", method))
    return abx__fail(error, ABX_EPROTO, "Mcp-Method differs from the body");
  if (!json_object_get(message, "method")) return check_response(message, error);
  if (json_object_get(message, "result") || json_object_get(message, "error"))
    return abx__fail(error, ABX_EPROTO, "an MCP message cannot be both a request and a response");
  if (strcmp(method, "tools/call") == 0)
    return check_call(check, headers, json_object_get(message, "params"), error);
  if (abx__mcp_is_listing(method) || is_among(method, harmless)) return 0;
  return abx__fail(error, ABX_EPOLICY, "the policy offers only MCP tools, and not %s",
                   ABX__SHOWN(method));
}

void abx__mcp_hide(const json_t *limits, json_t *response) {
  json_t *result = json_object_get(response, "result"), *tool;
  if (json_object_get(result, "capabilities"))
    json_object_set_new(result, "capabilities", json_pack("{s{}}", "tools"));
  if (!json_object_get(result, "tools")) return;
  json_t *offered = json_array();
  size_t i;
  json_array_foreach(json_object_get(result, "tools"), i, tool) {
    const char *name = abx__json_string(tool, "name");
    if (name && is_offered(limits, name)) json_array_append(offered, tool);
  }
  if (json_object_set_new(result, "tools", offered) < 0) json_object_del(result, "tools");
}
