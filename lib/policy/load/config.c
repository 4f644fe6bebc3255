/* Implements abx_config. A configuration only lists its layers; load.c reads them. Its document is
 * {layers: [...]}, each
 *   {kind: "set", base, key, text}                {kind: "table", origin, base, table}
 *   {kind: "lua", origin, base, source}           {kind: "file", path}
 *   {kind: "project", folder, policy?, no_project_policy?, use?}     {kind: "hook", hook} */
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "policy/load/layer.h"
#include "policy/load/load.h"

struct abx_config {
  json_t *document;
  /* This is the error of the first call that failed. The missing layer might have been a
   * restriction. */
  abx__error failure;
};

json_t *abx__config_document(const abx_config *config) { return config->document; }

int abx__config_check_built(const abx_config *config, abx__error *error) {
  if (!abx_config_error(config)) return 0;
  const abx__error *failure = &config->failure;
  if (failure->code == ABX_EPOLICY) return abx__fail(error, failure->code, "%s", failure->text);
  return abx__fail(error, failure->code,
                   "the configuration is incomplete, since a set or an add on it failed: %s",
                   failure->text);
}

const char *abx_config_error(const abx_config *config) {
  return config && config->failure.code ? config->failure.text : NULL;
}

static int fail_with(abx_config *config, const abx__error *error) {
  if (config && !config->failure.code) config->failure = *error;
  return error->code;
}

static int fail(abx_config *config, int code) {
  abx__error error;
  abx__fail(&error, code, "%s", abx_strerror(code));
  return fail_with(config, &error);
}

int32_t abx_config_new(abx_config **out) {
  if (!out) return ABX_EINVAL;
  *out = calloc(1, sizeof **out);
  if (*out && ((*out)->document = json_pack("{s[]}", "layers"))) return 0;
  free(*out);
  *out = NULL;
  return ABX_ENOMEM;
}

void abx_config_free(abx_config *config) {
  if (!config) return;
  json_decref(config->document);
  free(config);
}

/* Null if the working folder is gone, which only matters to a relative path. */
static json_t *absolute(const char *path) {
  char *cwd = getcwd(NULL, 0), *full = NULL;
  bool known = cwd || *path == '/';
  if (known) full = abx__host_path(path, cwd ? cwd : "/", NULL);
  json_t *result = !known || full ? abx__json_text(full) : NULL;
  free(full);
  free(cwd);
  return result;
}

/* Takes `layer`. */
static int add_layer(abx_config *config, json_t *layer) {
  return json_array_append_new(json_object_get(config->document, "layers"), layer) < 0
             ? fail(config, ABX_ENOMEM)
             : 0;
}

/* Whether a policy has no such key. A mistake in the text waits for the load, since a key that is
 * set later may mend it. */
static bool is_unknown_key(const char *key, const char *text, abx__error *error) {
  char origin[] = "configuration", root[] = "/";
  abx__layer layer = {.origin = origin, .base = root, .from_text = true};
  json_t *raw = json_object();
  if (abx__layer_set_text(raw, key, text, error) == 0) abx__layer_check(&layer, raw, root, error);
  json_decref(raw);
  json_decref(layer.table);
  json_decref(layer.lines);
  free(layer.proxy);
  return layer.unknown_key;
}

int32_t abx_config_set(abx_config *config, const char *key, const char *text) {
  if (!config || !key || !text || !abx__utf8_valid(key, strlen(key)))
    return fail(config, ABX_EINVAL);
  ABX__TRY(add_layer(config, json_pack("{sssossso}", "kind", "set", "base", absolute("."), "key",
                                       key, "text", abx__json_text(text))));
  abx__error error;
  return is_unknown_key(key, text, &error) ? fail_with(config, &error) : 0;
}

int32_t abx_config_add(abx_config *config, const char *origin, const abx_value *table) {
  const json_t *json = abx__json_of(table);
  abx__error error;
  if (abx__json_check_built(json, &error) < 0) return fail_with(config, &error);
  if (!config || !(json_is_object(json) || json_is_array(json))) return fail(config, ABX_EINVAL);
  return add_layer(config, json_pack("{sssososo}", "kind", "table", "origin",
                                     abx__json_text(origin ? origin : "configuration"), "base",
                                     absolute("."), "table", json_deep_copy(json)));
}

int32_t abx_config_add_lua(abx_config *config, const char *origin, const char *source, size_t len) {
  if (!config || !source) return fail(config, ABX_EINVAL);
  if (len > ABX__MAX_POLICY_SIZE) return fail(config, ABX_ELIMIT);
  return add_layer(config, json_pack("{sssososo}", "kind", "lua", "origin",
                                     abx__json_text(origin ? origin : "configuration"), "base",
                                     absolute("."), "source", abx__json_bytes(source, len)));
}

int32_t abx_config_add_file(abx_config *config, const char *path) {
  if (!config || !path || !*path) return fail(config, ABX_EINVAL);
  return add_layer(config, json_pack("{ssso}", "kind", "file", "path", absolute(path)));
}

int32_t abx_config_add_project(abx_config *config, const char *folder, const abx_value *options) {
  const json_t *given = abx__json_of(options);
  if (!config || !folder || !*folder) return fail(config, ABX_EINVAL);
  abx__error error;
  if (abx__json_check(given, "policy:string no_project_policy:bool use:array", &error) < 0)
    return fail_with(config, &error);
  const char *policy = abx__json_string(given, "policy");
  json_t *use = json_object_get(given, "use");
  json_t *layer = json_pack("{sssosbso}", "kind", "project", "folder", absolute(folder),
                            "no_project_policy", abx__json_bool(given, "no_project_policy"), "use",
                            json_is_array(use) ? json_deep_copy(use) : json_array());
  if (policy && json_object_set_new(layer, "policy", absolute(policy)) < 0) {
    json_decref(layer);
    return fail(config, ABX_ENOMEM);
  }
  return add_layer(config, layer);
}

int32_t abx_config_add_hook(abx_config *config, const char *hook) {
  for (size_t i = 0; config && hook && i < ABX__HOOK_COUNT; i++)
    if (strcmp(hook, abx__hook_names[i]) == 0)
      return add_layer(config, json_pack("{ssss}", "kind", "hook", "hook", hook));
  return fail(config, ABX_EINVAL);
}

static bool is_one_of(const char *word, const char *words) {
  size_t len = strlen(word);
  for (const char *at = words; len && (at = strstr(at, word)); at++)
    if (at[-1] == ' ' && at[len] == ' ') return true;
  return false;
}

/* The member `key` of `map`, made anew unless it is of the kind of `empty`, which is taken. */
static json_t *member(json_t *map, const char *key, json_t *empty) {
  json_t *found = json_object_get(map, key);
  if (!found || !empty || json_typeof(found) != json_typeof(empty))
    return json_object_set_new(map, key, empty) == 0 ? empty : NULL;
  json_decref(empty);
  return found;
}

static int set_dotted(json_t *map, char *key, const char *text) {
  bool named_by_user = false;
  for (char *dot; (dot = strchr(key, '.')) && !named_by_user; key = dot + 1) {
    *dot = '\0';
    named_by_user = is_one_of(key, " env files mounts volumes risks ");
    map = member(map, key, json_object());
  }
  if (!named_by_user &&
      is_one_of(key, " use command tools ports allow deny ca exclude include hosts "))
    return json_array_append_new(member(map, key, json_array()), abx__json_text(text));
  return json_object_set_new(map, key, abx__json_text(text));
}

/* "NAME@HOST,HOST" */
static int set_secret(json_t *raw, char *text, abx__error *error) {
  char *name = strsep(&text, "@");
  if (!text || !abx__utf8_valid(name, strlen(name)) || strchr(name, '='))
    return abx__fail(error, ABX_EPOLICY, "a secret is given as NAME@HOST[,HOST]");
  json_t *secret = member(member(raw, "secrets", json_object()), name, json_object());
  for (const char *host; (host = strsep(&text, ","));)
    if (json_array_append_new(member(secret, "hosts", json_array()), abx__json_text(host)) < 0)
      return abx__fail_memory(error);
  return 0;
}

int abx__layer_set_text(json_t *raw, const char *key, const char *text, abx__error *error) {
  bool is_secret = strcmp(key, "secrets") == 0;
  char *copy = strdup(is_secret ? text : key);
  int rc = 0;
  if (copy && is_secret)
    rc = set_secret(raw, copy, error);
  else if (!copy || set_dotted(raw, copy, text) < 0)
    rc = abx__fail_memory(error);
  free(copy);
  return rc;
}
