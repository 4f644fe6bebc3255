/* Merges checked layers into the settings and the rules. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "policy/load/globs.h"
#include "policy/load/logins.h"
#include "policy/load/secret_files.h"
#include "policy/load/workspace_at.h"
#include "policy/mcp.h"
#include "policy/state.h"

#define EACH_LAYER(layer, policy)                                 \
  for (abx__node *at = (policy)->layers.first; at; at = at->next) \
    for (abx__layer * (layer) = ABX__OWNER(at, abx__layer, node); (layer); (layer) = NULL)

static bool is(const char *key, const char *name) { return strcmp(key, name) == 0; }

static bool is_host_file(const char *key, const json_t *value) {
  return (*key == '/' || *key == '~') && json_object_get(value, "from");
}

/* Lists append, maps merge, and the last scalar wins. Gives -1 when out of memory. */
static int merge(json_t *into, const char *key, json_t *value) {
  json_t *old = json_object_get(into, key), *member;
  const char *name;
  size_t i;
  if (json_is_object(value) && !is(key, "from") && !is(key, "image") && !is_host_file(key, value)) {
    if (!json_is_object(old)) ABX__TRY(json_object_set_new(into, key, old = json_object()));
    json_object_foreach(value, name, member) ABX__TRY(merge(old, name, member));
    return 0;
  }
  if (json_is_array(value) && !is(key, "command") && !is(key, "entrypoint")) {
    bool order_matters = is(key, "exclude") || is(key, "include") || is(key, "run");
    if (!json_is_array(old)) ABX__TRY(json_object_set_new(into, key, old = json_array()));
    json_array_foreach(value, i, member) {
      if (order_matters || !abx__json_contains(old, member))
        ABX__TRY(json_array_append(old, member));
    }
    return 0;
  }
  /* A later entry also comes later in the map, which is the order that risks are tried in. */
  json_object_del(into, key);
  return json_object_set(into, key, value);
}

static int add_rules(abx__policy *policy, const abx__layer *layer, const char *key) {
  json_t *source;
  size_t i;
  json_array_foreach(json_object_get(layer->table, key), i, source) {
    abx__rule *rule;
    ABX__TRY(abx__rules_add(&policy->rules, is(key, "deny") ? ABX__RULE_DENY : ABX__RULE_ALLOW,
                            source, &rule, NULL));
    rule->removable = layer->saved;
    char *text = abx__rule_string(source);
    json_t *shown = json_object_get(policy->merged, is(key, "deny") ? "deny" : "allow");
    int rc = json_array_append_new(shown, json_string(text));
    free(text);
    ABX__TRY(rc);
  }
  return 0;
}

static int merge_layer(abx__policy *policy, const abx__layer *layer) {
  json_t *settings = policy->merged, *value;
  const char *key;
  json_object_foreach(layer->table, key, value) {
    bool sticks = (is(key, "offline") || is(key, "no_secrets") || is(key, "untrusted")) &&
                  abx__json_bool(settings, key);
    if (is(key, "allow") || is(key, "deny") || is(key, "host_ports"))
      ABX__TRY(add_rules(policy, layer, key));
    else if (!sticks && !is(key, "use") && !is(key, "description"))
      ABX__TRY(merge(settings, key, value));
    if (is(key, "proxy")) policy->proxy = layer->proxy;
    if (is(key, "default") && layer->built_in && is(json_string_value(value), "ask"))
      policy->asks_for_downloads = true;
  }
  for (size_t i = 0; i < ABX__HOOK_COUNT; i++) {
    if (!layer->hooks[i] || policy->has_hook[i]) continue;
    policy->has_hook[i] = true;
    ABX__TRY(
        json_array_append_new(json_object_get(settings, "hooks"), json_string(abx__hook_names[i])));
  }
  policy->hook_may_connect |= layer->hooks[ABX__ON_CONNECT] && !layer->built_in && !layer->lent;
  if (!layer->file) return 0;
  return json_array_append(json_object_get(settings, "policy_files"),
                           json_object_get(layer->file, "path"));
}

static int fill_in(json_t *map, json_t *missing) {
  int rc = json_object_update_missing(map, missing);
  json_decref(missing);
  return rc;
}

static int finish_workspace(json_t *settings, const char *user_home) {
  json_t *workspace = json_object_get(settings, "workspace");
  if (!json_object_get(workspace, "path")) {
    json_object_del(settings, "workspace");
    return 0;
  }
  /* A set-up installs its own, and a stranger's code gets nothing of the user's. */
  if (abx__json_bool(settings, "untrusted") ||
      (json_object_get(settings, "setup") && !json_object_get(workspace, "dependencies")))
    ABX__TRY(json_object_set_new(workspace, "dependencies", json_false()));
  ABX__TRY(abx__place_workspace(settings, user_home));
  return fill_in(workspace, abx__settings_workspace_defaults());
}

static int drop_secrets(json_t *settings) {
  json_t *secrets = json_object_get(settings, "secrets"), *secret;
  const char *name;
  json_object_foreach(secrets, name, secret) {
    ABX__TRY(
        json_array_append_new(json_object_get(settings, "dropped_secrets"), json_string(name)));
  }
  return json_object_clear(secrets);
}

/* The error names the last layer that contributes to the secret. */
static int refuse_secret(abx__policy *policy, const char *name, const char *message,
                         abx__error *error) {
  abx__layer *last = ABX__OWNER(policy->layers.last, abx__layer, node);
  EACH_LAYER(layer, policy) {
    if (json_object_get(json_object_get(layer->table, "secrets"), name)) last = layer;
  }
  return abx__layer_fail(last, &(abx__place){&(abx__place){NULL, "secrets"}, name}, NULL, error,
                         "%s", message);
}

static int imply_rule(abx__policy *policy, const char *host, const char *path, abx__error *error) {
  abx__target target;
  ABX__TRY(abx__target_parse(host, &target, error));
  if (!target.first_port) target.first_port = target.last_port = 443;
  json_t *source = abx__rule_source(&target);
  bool made =
      source && (!path || json_object_set_new(source, "paths", json_pack("[s]", path)) == 0);
  int rc = made ? abx__rules_add(&policy->rules, ABX__RULE_IMPLIED, source, NULL, error)
                : abx__fail_memory(error);
  json_decref(source);
  return rc;
}

/* Whether some connection that the secret's `host` covers would pass uninspected because of `rule`.
 * A wildcard stands for itself: as a name it matches just the wildcards that cover it. */
static bool passes_through(const abx__policy *policy, const char *host, const abx__rule *rule) {
  abx__target bound, ruled;
  if (abx__target_parse(host, &bound, NULL) < 0 || abx__target_parse(rule->text, &ruled, NULL) < 0)
    return true;
  char name[ABX__HOST_SIZE + 1];
  bool narrower = bound.kind == ABX__HOST_WILDCARD && abx__ends_with(ruled.name, bound.name);
  const abx__target *probe = narrower ? &ruled : &bound;
  snprintf(name, sizeof name, "%s%s", probe->kind == ABX__HOST_WILDCARD ? "*" : "", probe->name);
  abx__question question = {.hook = ABX__ON_CONNECT, .address = bound.network, .port = 443};
  if (bound.kind != ABX__HOST_NETWORK) question.host = name;
  if (rule->inspect == ABX__NO && rule->first_port) question.port = rule->first_port;
  if (bound.first_port) question.port = bound.first_port;
  abx__verdict verdict;
  return abx__rules_judge(&policy->rules, &question, &verdict) == ABX__ALLOWED &&
         verdict.handling != ABX__INSPECT;
}

int abx__policy_bind_host(abx__policy *policy, const char *name, const char *host, const char *path,
                          abx__error *error) {
  ABX__TRY(imply_rule(policy, host, path, error));
  for (size_t i = 0; i < policy->rules.count; i++) {
    const abx__rule *rule = policy->rules.all[i];
    bool uninspected = rule->inspect == ABX__NO || rule->scheme == ABX__SCHEME_TCP;
    if (rule->kind != ABX__RULE_ALLOW || !uninspected || !passes_through(policy, host, rule))
      continue;
    abx__error why;
    abx__fail(&why, ABX_EPOLICY,
              "a secret can only be put into inspected requests, but a rule with inspect = false "
              "or tcp:// passes %s through",
              host);
    return refuse_secret(policy, name, why.text, error);
  }
  return 0;
}

/* A layer's `paths` confine only the `hosts` beside them, and the layers add up as rules do. */
static int add_scopes(const abx__policy *policy, const char *name, json_t *secret) {
  if (!json_object_get(secret, "paths")) return 0;
  json_t *scopes = json_array();
  ABX__TRY(json_object_set_new(secret, "scopes", scopes));
  EACH_LAYER(layer, policy) {
    json_t *part = json_object_get(json_object_get(layer->table, "secrets"), name);
    json_t *hosts = json_object_get(part, "hosts"), *paths = json_object_get(part, "paths");
    if (hosts)
      ABX__TRY(json_array_append_new(scopes, json_pack("{sOsO*}", "hosts", hosts, "paths", paths)));
  }
  return 0;
}

static const char *aws_fault(const json_t *secret) {
  static const char *const others[] = {"header", "query", "segment", "paths", "certificate"};
  const json_t *grants = json_object_get(secret, "aws");
  if (!grants)
    return json_object_get(json_object_get(secret, "from"), "section")
               ? "section is only for a secret with aws"
               : NULL;
  for (size_t i = 0; i < ABX__COUNT(others); i++)
    if (json_object_get(secret, others[i]))
      return "AWS keys only sign requests, so they take no header, query, segment, paths or "
             "certificate";
  return json_array_size(grants) ? NULL : "aws must list a grant";
}

static int finish_secrets(abx__policy *policy, abx__error *error) {
  json_t *secret, *host;
  const char *name;
  size_t i;
  json_object_foreach(json_object_get(policy->merged, "secrets"), name, secret) {
    json_t *hosts = json_object_get(secret, "hosts");
    if (!json_array_size(hosts))
      return refuse_secret(policy, name, "needs hosts = { ... }: where it may be sent", error);
    if (json_object_get(secret, "certificate") &&
        (json_object_get(secret, "header") || json_object_get(secret, "query") ||
         json_object_get(secret, "segment") || json_object_get(secret, "paths")))
      return refuse_secret(policy, name,
                           "a certificate serves whole connections, so it takes no header, query, "
                           "segment or paths; narrow the host's allow rule instead",
                           error);
    const char *fault = aws_fault(secret);
    if (fault) return refuse_secret(policy, name, fault, error);
    if (fill_in(secret, json_pack("{s{ss}sb}", "from", "env", name, "optional", false)) < 0 ||
        add_scopes(policy, name, secret) < 0)
      return abx__fail_memory(error);
    json_array_foreach(hosts, i, host)
        ABX__TRY(abx__policy_bind_host(policy, name, json_string_value(host), NULL, error));
  }
  return 0;
}

static int hash_layers(abx__policy *policy) {
  abx__buf all = {0};
  EACH_LAYER(layer, policy) {
    abx__buf_blob(&all, layer->source.len ? (char *)layer->source.data : "", layer->source.len);
    if (layer->parameters) abx__json_dump(&all, layer->parameters, true);
    abx__json_dump(&all, layer->table, true);
    for (size_t i = 0; i < ABX__HOOK_COUNT; i++) abx__buf_u8(&all, layer->hooks[i] != 0);
  }
  abx__hash_hex(all.len ? (char *)all.data : "", all.len, policy->hash);
  int rc = all.bad ? -1 : 0;
  abx__buf_free(&all);
  return rc;
}

static void drop_host_files(json_t *table) {
  json_t *files = json_object_get(table, "files"), *entry;
  const char *path;
  void *next;
  json_object_foreach_safe(files, next, path, entry) {
    if (json_is_object(entry)) json_object_del(files, path);
  }
}

void abx__policy_drop_host_files(abx__policy *policy) {
  drop_host_files(policy->merged);
  EACH_LAYER(layer, policy) drop_host_files(layer->table);
}

/* Nothing can be written beneath a mount or a tool. */
static bool is_taken(const json_t *settings, const char *key, const char *name) {
  bool taken = json_object_get(json_object_get(settings, key), name) ||
               json_object_get(json_object_get(settings, "volumes"), name);
  const char *at;
  json_t *host;
  size_t i;
  json_object_foreach(json_object_get(settings, "mounts"), at, host) taken |=
      abx__path_within(name, at);
  json_array_foreach(json_object_get(settings, "tools"), i, host) taken |=
      abx__path_within(name, json_string_value(host));
  return taken;
}

/* Whether a tool would go first in PATH, and `host_tools` has it anyway. */
static bool is_covered(const json_t *settings, const char *path) {
  char bin[PATH_MAX];
  const char *at;
  json_t *file;
  if (!abx__ends_with(path, "/bin") &&
      (abx__path(bin, NULL, "%s/bin", path) < 0 || access(bin, X_OK) != 0))
    return false;
  json_object_foreach(json_object_get(json_object_get(settings, "host_tools"), "files"), at, file) {
    if (json_object_get(file, "from") && abx__path_within(path, at)) return true;
  }
  return false;
}

/* A built-in profile names a manager's default version, which would come before the project's. */
static void drop_covered_tools(abx__policy *policy) {
  json_t *all = json_object_get(policy->merged, "tools");
  EACH_LAYER(layer, policy) {
    json_t *own = layer->built_in ? json_object_get(layer->table, "tools") : NULL;
    for (size_t i = json_array_size(own); i-- > 0;) {
      if (!is_covered(policy->merged, json_string_value(json_array_get(own, i)))) continue;
      for (size_t j = json_array_size(all); j-- > 0;)
        if (json_equal(json_array_get(all, j), json_array_get(own, i))) json_array_remove(all, j);
      json_array_remove(own, i);
    }
  }
}

int abx__policy_merge_finish(abx__policy *policy, abx__layer *layer) {
  json_t *settings = policy->merged, *value, *member;
  const char *key, *name;
  void *next;
  /* A set-up runs no agent, and so gets none of an agent's files. */
  if (policy->is_setup && !json_object_get(layer->table, "host_tools"))
    json_object_clear(layer->table);
  json_object_foreach(layer->table, key, value) {
    json_object_foreach_safe(value, next, name, member) {
      if (!is(key, "host_tools") && is_taken(settings, key, name)) json_object_del(value, name);
    }
    ABX__TRY(merge(settings, key, value));
  }
  if (json_object_get(layer->table, "host_tools")) drop_covered_tools(policy);
  if (!json_object_get(layer->table, "files")) return 0;
  json_t *paths = json_array();
  int rc = paths ? 0 : -1;
  json_object_foreach(json_object_get(layer->table, "files"), name, member) rc |=
      json_array_append_new(paths, json_string(name));
  if (rc == 0) rc = merge(settings, "agent_files", paths);
  json_decref(paths);
  return rc;
}

static int merge_layers(abx__policy *policy) {
  if (!(policy->merged = abx__settings_defaults())) return -1;
  EACH_LAYER(layer, policy) ABX__TRY(merge_layer(policy, layer));
  /* A stranger's code must neither read what other boxes left, nor leave them anything. */
  if (abx__json_bool(policy->merged, "untrusted")) {
    json_object_clear(json_object_get(policy->merged, "volumes"));
    abx__policy_drop_host_files(policy);
  }
  ABX__TRY(abx__policy_settle_mcp(policy));
  return finish_workspace(policy->merged, policy->ctx->folders.user_home);
}

static int finish_settings(abx__policy *policy) {
  ABX__TRY(abx__withhold_secret_files(policy->merged));
  if (abx__json_bool(policy->merged, "no_secrets")) ABX__TRY(drop_secrets(policy->merged));
  return hash_layers(policy);
}

int abx__policy_merge(abx__policy *policy, abx__error *error) {
  if (merge_layers(policy) < 0) return abx__fail_memory(error);
  ABX__TRY(abx__anchor_globs(policy->merged, policy->ctx->folders.user_home, error));
  if (finish_settings(policy) < 0) return abx__fail_memory(error);
  ABX__TRY(abx__policy_settle_logins(policy, error));
  return finish_secrets(policy, error);
}
