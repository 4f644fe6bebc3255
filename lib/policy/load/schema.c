/* Lists the keys of a policy, and checks their values. docs/reference/policy.md describes each. */
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"
#include "policy/load/globs.h"
#include "policy/load/logins.h"
#include "policy/load/values.h"
#include "policy/mcp.h"
#include "policy/rules/rule.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { MAX_CPUS = 255, MIN_MEMORY = 128 << 20, MIN_DISK = 16 << 20, MAX_NAME = 64 };

/* Safe as a file's name. */
static json_t *read_name(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || !abx__ascii_alnum(*text) || text[strspn(text, NAME_CHARACTERS ".-")] ||
      strlen(text) > MAX_NAME)
    return abx__item_expect(item, "a name of letters, digits and ._-");
  return json_incref(item.value);
}

/* {name, parameters?} */
static json_t *read_use(abx__item item) {
  json_t *parameters = json_is_object(item.value) ? item.value : NULL;
  if (json_array_size(item.value) > 1 || json_object_get(parameters, "2"))
    return abx__item_refuse(item, "parameters have names: { \"github\", repo = \"acme/app\" }");
  abx__item first = item;
  if (parameters) first.value = json_object_get(parameters, "1");
  if (json_is_array(item.value)) first.value = json_array_get(item.value, 0);
  if (!first.value) return abx__item_refuse(item, "must start with a profile's name");
  const char *text = abx__item_text(first), *key;
  if (text && (strchr(text, '/') || abx__ends_with(text, ".lua")))
    return abx__item_expect(first, "a profile's name (a file goes after --policy)");
  json_t *value;
  json_object_foreach(parameters, key, value) {
    if (json_is_null(value))
      return abx__item_expect((abx__item){item.reading, &(abx__place){item.place, key}, value},
                              "a string, number, boolean or table");
  }
  json_t *name = read_name(first);
  if (!name || json_object_size(parameters) < 2)
    return name ? json_pack("{so}", "name", name) : NULL;
  parameters = json_copy(parameters);
  json_object_del(parameters, "1");
  return json_pack("{soso}", "name", name, "parameters", parameters);
}

static bool names_a_file(const char *text) {
  return text && (strspn(text, "/.~") || abx__ends_with(text, ".tar") ||
                  abx__ends_with(text, ".tar.gz") || abx__ends_with(text, ".tgz"));
}

static json_t *read_env(abx__item item);

static json_t *read_devcontainer(abx__item item) {
  const char *text = abx__item_text(item);
  if (json_is_true(item.value) || (text && strcmp(text, "true") == 0)) return json_true();
  return text ? abx__read_host_path(item) : abx__item_expect(item, "true or a path");
}

static json_t *read_image(abx__item item) {
  static const abx__field fields[] = {
      {"dockerfile", abx__read_host_path}, {"context", abx__read_host_path},    {"args", read_env},
      {"target", abx__read_word},          {"devcontainer", read_devcontainer}, {0}};
  if (names_a_file(abx__item_text(item))) return abx__read_host_path(item);
  if (!json_is_object(item.value)) return abx__read_word(item);
  json_t *checked = abx__read_record(item, fields);
  if (!checked ||
      (json_object_get(checked, "devcontainer") ? json_object_size(checked) == 1
                                                : json_object_get(checked, "dockerfile") != NULL))
    return checked;
  json_decref(checked);
  return abx__item_refuse(item, "must have either dockerfile, or devcontainer alone");
}

static json_t *read_hook(abx__item item) { return abx__item_expect(item, "a function in Lua"); }
static json_t *read_cpus(abx__item item) { return abx__read_integer(item, 1, MAX_CPUS); }
static json_t *read_count(abx__item item) { return abx__read_integer(item, 1, INT32_MAX); }
static json_t *read_memory(abx__item item) { return abx__read_size_from(item, MIN_MEMORY); }
static json_t *read_disk(abx__item item) { return abx__read_size_from(item, MIN_DISK); }
static json_t *read_cap(abx__item item) { return abx__read_size_from(item, 1); }

static json_t *read_command(abx__item item) {
  if (json_is_array(item.value) && !json_array_size(item.value))
    return abx__item_refuse(item, "must name a program");
  return abx__read_list(item, abx__read_string);
}

static json_t *read_entrypoint(abx__item item) { return abx__read_list(item, abx__read_string); }

static json_t *read_default(abx__item item) {
  const char *text = abx__item_text(item);
  if (text && (strcmp(text, "deny") == 0 || strcmp(text, "ask") == 0))
    return json_incref(item.value);
  if (text && strcmp(text, "allow") == 0)
    return abx__item_refuse(item, "must be \"deny\" or \"ask\"; for every host, allow \"*\"");
  return abx__item_expect(item, "\"deny\" or \"ask\"");
}

static json_t *read_variable(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || !*text || strchr(text, '=')) return abx__item_expect(item, "a variable's name");
  return json_incref(item.value);
}

static json_t *read_env(abx__item item) {
  return abx__read_map(item, read_variable, abx__read_string);
}

static json_t *read_texts(abx__item item) {
  return abx__read_map(item, abx__read_guest_path, abx__read_bytes);
}

static json_t *read_built_in_word(abx__item item) {
  return item.reading->layer->built_in ? abx__read_word(item)
                                       : abx__item_refuse(item, "is only for built-in profiles");
}

/* `text` is what a built-in profile has made of the file, and goes in its place. */
static json_t *read_file(abx__item item) {
  static const abx__field fields[] = {{"from", abx__read_host_path},
                                      {"optional", abx__read_bool},
                                      {"text", read_built_in_word},
                                      {0}};
  if (json_is_string(item.value)) return abx__read_bytes(item);
  if (!json_object_get(item.value, "from"))
    return abx__item_expect(item, "a string, or like { from = \"~/.vimrc\" }");
  json_t *file = abx__read_record(item, fields);
  if (!file || !item.reading->layer->built_in ||
      json_object_set_new(file, "built_in", json_true()) == 0)
    return file;
  json_decref(file);
  return NULL;
}

static json_t *read_files(abx__item item) {
  return abx__read_map(item, abx__read_guest_path, read_file);
}

static json_t *read_mounts(abx__item item) {
  return abx__read_map(item, abx__read_guest_path, abx__read_host_path);
}

static json_t *read_limits(abx__item item) {
  static const abx__field fields[] = {{"files", read_count},
                                      {"size", read_cap},
                                      {"depth", read_count},
                                      {"expansion", read_count},
                                      {0}};
  return abx__read_record(item, fields);
}

static json_t *read_workspace_at(abx__item item) {
  const char *text = abx__item_text(item);
  return text && *text == '/' ? abx__read_guest_path(item)
                              : abx__item_expect(item, "an absolute path");
}

static json_t *read_dependencies(abx__item item) {
  const char *text = item.reading->layer->from_text ? abx__item_text(item) : NULL;
  bool is_switch = json_is_boolean(item.value) ||
                   (text && (strcmp(text, "true") == 0 || strcmp(text, "false") == 0));
  return is_switch ? abx__read_bool(item) : abx__read_list(item, abx__read_word);
}

static json_t *read_workspace(abx__item item) {
  static const abx__field fields[] = {
      {"path", abx__read_host_path},
      {"at", read_workspace_at},
      {"exclude", abx__read_excluded},
      {"include", abx__read_word, true},
      {"read_only", abx__read_bool},
      {"history", abx__read_bool},
      {"limits", read_limits},
      {"dependencies", read_dependencies},
      {0},
  };
  const char *text = abx__item_text(item);
  if (json_is_false(item.value) ||
      (text && item.reading->layer->from_text && strcmp(text, "false") == 0))
    return json_false();
  if (text || json_is_true(item.value))
    return abx__item_expect(item, "like { path = \".\" }, or false");
  return abx__read_record(item, fields);
}

static json_t *read_volume(abx__item item) {
  static const abx__field fields[] = {{"1", read_name}, {"shared", abx__read_bool}, {0}};
  bool is_table = json_is_object(item.value) || json_is_array(item.value);
  json_t *given = is_table ? abx__read_record(item, fields) : read_name(item);
  if (!given) return NULL;
  json_t *name = is_table ? json_object_get(given, "1") : given;
  json_t *volume =
      name ? json_pack("{sOsb}", "name", name, "shared", abx__json_bool(given, "shared"))
           : abx__item_refuse(item, "must start with the volume's name");
  json_decref(given);
  return volume;
}

static json_t *read_volumes(abx__item item) {
  return abx__read_map(item, abx__read_guest_path, read_volume);
}

static long scan_port(const char **text) {
  size_t digits = strspn(*text, "0123456789");
  long port = digits && digits <= 5 ? strtol(*text, NULL, 10) : -1;
  *text += digits;
  return port <= UINT16_MAX ? port : -1;
}

static json_t *read_port(abx__item item) {
  const char *text = abx__item_text(item);
  json_int_t port = text ? scan_port(&text) : json_integer_value(item.value), host_port = port;
  if (text && *text == ':') {
    text++;
    port = scan_port(&text);
  }
  if ((text && *text) || host_port < 0 || port < 1 || port > UINT16_MAX)
    return abx__item_expect(item, "\"PORT\" or \"HOST_PORT:PORT\"");
  return json_pack("{sIsI}", "host_port", host_port, "port", port);
}

static json_t *read_published_port(abx__item item) {
  const char *text = abx__item_text(item);
  return text && strcmp(text, "auto") == 0 ? json_pack("{sb}", "auto", true) : read_port(item);
}

/* It stands for an allow rule. */
static json_t *read_host_port(abx__item item) {
  json_t *pair = read_port(item);
  if (!pair) return NULL;
  abx__target target = {ABX__SCHEME_TCP, ABX__HOST_NAME, "localhost", .to_host = "localhost"};
  target.first_port = target.last_port = (uint16_t)abx__json_int(pair, "port", 0);
  target.to_port = (uint16_t)abx__json_int(pair, "host_port", 0);
  json_decref(pair);
  return target.to_port ? abx__rule_source(&target)
                        : abx__item_refuse(item, "the host's port cannot be 0");
}

/* The value is never quoted in a message, and is stored without its password. */
static json_t *read_proxy(abx__item item) {
  const char *text = abx__item_text(item);
  abx__layer *layer = item.reading->layer;
  if (json_is_false(item.value) || (text && layer->from_text && strcmp(text, "false") == 0))
    return json_false();
  const char *rest = text && abx__starts_with(text, "http://") ? text + strlen("http://") : NULL;
  const char *at = rest ? strrchr(rest, '@') : NULL, *host = at ? at + 1 : rest;
  abx__target target;
  if (!host || strpbrk(host, "=* ") || strstr(host, "//") ||
      abx__target_parse(host, &target, NULL) < 0 || target.first_port != target.last_port)
    return abx__item_refuse(item, "must be like \"http://[USER:PASSWORD@]HOST:PORT\", or false");
  if (!(layer->proxy = strdup(text))) return NULL;
  if (!at) return json_incref(item.value);
  const char *colon = memchr(rest, ':', (size_t)(at - rest));
  char *hidden = abx__format("http://%.*s***%s", colon ? (int)(colon + 1 - rest) : 0, rest, at);
  json_t *result = hidden ? abx__json_text(hidden) : NULL;
  free(hidden);
  return result;
}

static json_t *read_secret_header(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || !abx__header_name_valid(text, strlen(text)) || abx__header_is_reserved(text))
    return abx__item_expect(item, "the name of a header such as \"X-Key\"");
  return json_incref(item.value);
}

static json_t *read_secret_source(abx__item item) {
  static const abx__field fields[] = {
      {"env", read_variable},      {"file", abx__read_host_path}, {"command", read_command},
      {"api", abx__read_bool},     {"found", read_built_in_word}, {"json", abx__read_word},
      {"section", abx__read_word}, {"hint", abx__read_word},      {0}};
  /* Someone may have put the value itself here, so a string is not quoted back. */
  json_t *from = json_is_string(item.value) ? json_object() : abx__read_record(item, fields);
  if (!from) return NULL;
  bool built_in = item.reading->layer->built_in;
  const char *base = built_in ? NULL : item.reading->layer->base;
  bool has_json = json_object_get(from, "json");
  int extras = has_json + !!json_object_get(from, "section") + !!json_object_get(from, "hint");
  if (json_object_size(from) - (size_t)extras != 1 || json_is_false(json_object_get(from, "api")))
    abx__item_refuse(item, "must be a table with one of env, file, command and api = true");
  else if (has_json && (json_object_get(from, "api") || json_object_get(from, "found")))
    abx__item_refuse(item, "json goes with env, file or command");
  else if (!json_object_get(from, "command") ||
           (json_object_set_new(from, "cwd", abx__json_text(base ? base : "/")) == 0 &&
            (!built_in || json_object_set_new(from, "built_in", json_true()) == 0)))
    return from;
  json_decref(from);
  return NULL;
}

static json_t *read_certificate(abx__item item) {
  if (json_is_string(item.value)) return abx__read_host_path(item);
  if (json_is_true(item.value)) return json_true();
  return abx__item_expect(item, "a certificate's path, or true if the source has it with its key");
}

static json_t *read_aws_grant(abx__item item) {
  static const abx__field fields[] = {
      {"services", abx__read_word, true}, {"regions", abx__read_word, true},
      {"buckets", abx__read_word, true},  {"actions", abx__read_word, true},
      {"write", abx__read_bool},          {0},
  };
  json_t *grant = abx__read_record(item, fields);
  if (!grant || (json_array_size(json_object_get(grant, "services")) &&
                 json_array_size(json_object_get(grant, "regions"))))
    return grant;
  json_decref(grant);
  return abx__item_refuse(item, "must list its services and regions");
}

static json_t *read_secret(abx__item item) {
  static const abx__field fields[] = {
      {"hosts", abx__read_secret_host, true},
      {"plain_http", abx__read_secret_host, true},
      {"header", read_secret_header},
      {"query", abx__read_word},
      {"segment", read_name},
      {"paths", abx__read_allowed_path, true},
      {"ttl", abx__read_duration},
      {"from", read_secret_source},
      {"optional", abx__read_bool},
      {"lazy", abx__read_bool},
      {"certificate", read_certificate},
      {"aws", read_aws_grant, true},
      {0},
  };
  if (json_is_string(item.value))
    return abx__item_refuse(item,
                            "must be like { hosts = { \"api.example.com\" } }; a secret's "
                            "value never goes in a policy");
  json_t *secret = abx__read_record(item, fields), *paths = json_object_get(secret, "paths");
  if (!paths || (json_array_size(paths) && json_array_size(json_object_get(secret, "hosts"))))
    return secret;
  json_decref(secret);
  return abx__item_refuse(item, "paths must list a path, and have hosts beside it");
}

static json_t *read_secret_name(abx__item item) {
  const char *text = abx__item_text(item);
  if (!*text || abx__ascii_digit(*text) || text[strspn(text, NAME_CHARACTERS)] ||
      strlen(text) > MAX_NAME)
    return abx__item_refuse(item, "a secret's name has letters, digits and _, like a variable's");
  return json_incref(item.value);
}

static json_t *read_secrets(abx__item item) {
  return abx__read_map(item, read_secret_name, read_secret);
}

static json_t *read_token_url(abx__item item) {
  if (!abx__token_endpoint_parse(abx__item_text(item), &(abx__token_endpoint){0}))
    return abx__item_expect(item, "like \"https://auth.example.com/oauth/token\"");
  return json_incref(item.value);
}

static json_t *read_login(abx__item item) {
  static const abx__field fields[] = {
      {"command", read_command},
      {"token_url", read_token_url},
      {"hosts", abx__read_secret_host, true},
      {"allow", abx__read_allow, true},
      {"ports", read_port, true},
      {"files", read_texts},
      {"env", read_env},
      {"replaces", read_variable, true},
      {"rules", abx__read_allow, true},
      {0},
  };
  return abx__read_record(item, fields);
}

static json_t *read_login_name(abx__item item) {
  if (!abx__login_name_valid(abx__item_text(item)))
    return abx__item_refuse(item, "a login's name has up to 40 lower-case letters, digits and -");
  return json_incref(item.value);
}

static json_t *read_logins(abx__item item) {
  return abx__read_map(item, read_login_name, read_login);
}

static json_t *read_risk(abx__item item) {
  const char *text = abx__item_text(item);
  if (json_is_false(item.value) ||
      (text && item.reading->layer->from_text && strcmp(text, "false") == 0))
    return json_false();
  return text && *text ? json_incref(item.value) : abx__item_expect(item, "a reason, or false");
}

static json_t *read_risks(abx__item item) { return abx__read_glob_map(item, read_risk); }

static json_t *read_lockfile(abx__item item) {
  const char *text = abx__item_text(item);
  if (!text || !*text || strchr("/~", *text) || abx__starts_with(text, "../") ||
      strstr(text, "/../"))
    return abx__item_expect(item, "a path within the workspace");
  return json_incref(item.value);
}

static json_t *read_setup(abx__item item) {
  static const abx__field fields[] = {
      {"run", abx__read_word, true},
      {"use", read_use, true},
      {"allow", abx__read_allow, true},
      {"deny", abx__read_deny, true},
      {"secrets", read_secrets},
      {"env", read_env},
      {"files", read_files},
      {"lockfiles", read_lockfile, true},
      {"cache", abx__read_bool},
      {"timeout", abx__read_duration},
      {0},
  };
  return abx__read_record(item, fields);
}

static const abx__field policy_fields[] = {
    {"description", abx__read_string},
    {"use", read_use, true},
    {"image", read_image},
    {"entrypoint", read_entrypoint},
    {"command", read_command},
    {"resume", abx__read_word, true},
    {"private_arguments", abx__read_word, true},
    {"user", abx__read_word},
    {"cpus", read_cpus},
    {"memory", read_memory},
    {"disk", read_disk},
    {"timeout", abx__read_duration},
    {"docker", abx__read_bool},
    {"env", read_env},
    {"files", read_files},
    {"workspace", read_workspace},
    {"mounts", read_mounts},
    {"tools", abx__read_host_path, true},
    {"toolchains", abx__read_bool},
    {"volumes", read_volumes},
    {"ports", read_published_port, true},
    {"host_ports", read_host_port, true},
    {"share_ports", abx__read_bool},
    {"allow", abx__read_allow, true},
    {"deny", abx__read_deny, true},
    {"ssh_remotes", abx__read_ssh_remote, true},
    {"mcp", abx__read_mcp_servers},
    {"git_config", abx__read_git_setting, true},
    {"default", read_default},
    {"offline", abx__read_bool},
    {"no_secrets", abx__read_bool},
    {"untrusted", abx__read_bool},
    {"ca", abx__read_host_path, true},
    {"proxy", read_proxy},
    {"secrets", read_secrets},
    {"logins", read_logins},
    {"setup", read_setup},
    {"risks", read_risks},
    {"model_formats", abx__read_model_formats},
    {"on_dns", read_hook},
    {"on_connect", read_hook},
    {"on_request", read_hook},
    {"on_response", read_hook},
    {"on_export", read_hook},
    {0},
};

static json_t *read_tool_file(abx__item item) {
  static const abx__field fields[] = {
      {"from", abx__read_host_path}, {"link", abx__read_word}, {"text", abx__read_bytes}, {0}};
  return json_is_false(item.value) ? item.value : abx__read_record(item, fields);
}

static json_t *read_tool_files(abx__item item) {
  return abx__read_map(item, abx__read_guest_path, read_tool_file);
}

static json_t *read_host_tools(abx__item item) {
  static const abx__field fields[] = {
      {"files", read_tool_files}, {"env", read_env}, {"path", abx__read_word, true}, {0}};
  return abx__read_record(item, fields);
}

/* None of these grants anything outside the guest. */
static const abx__field finish_fields[] = {
    {"files", read_files},
    {"env", read_env},
    {"host_tools", read_host_tools},
    {"carried", abx__read_word, true},
    {"notices", abx__read_word, true},
    {0},
};

static int check(abx__layer *layer, json_t *raw, const abx__field *fields, const char *user_home,
                 abx__error *error) {
  abx__reading reading = {layer, user_home, error};
  abx__fail_memory(error);
  layer->table = abx__read_record((abx__item){&reading, NULL, raw}, fields);
  return layer->table ? 0 : error->code;
}

int abx__layer_check(abx__layer *layer, json_t *raw, const char *user_home, abx__error *error) {
  return check(layer, raw, policy_fields, user_home, error);
}

int abx__layer_check_finish(abx__layer *layer, json_t *raw, const char *user_home,
                            abx__error *error) {
  return check(layer, raw, finish_fields, user_home, error);
}
