/* Lists each thing that a layer of a policy sets, and where it does so. */
#include <stdlib.h>

#include "core/text.h"
#include "policy/state.h"

static json_t *origin_of(abx__layer *layer, const abx__place *place) {
  int line = layer->built_in ? 0 : abx__layer_line(layer, place, NULL);
  char *text = line ? abx__format("%s:%d", layer->origin, line) : strdup(layer->origin);
  json_t *origin = text ? abx__json_text(text) : NULL;
  free(text);
  return origin;
}

/* A value in a line of text: words bare, and a map as key=value. */
static void describe(abx__buf *out, json_t *value, const char *separator) {
  const char *key, *before = "";
  json_t *member;
  size_t i;
  if (json_is_string(value)) {
    abx__escape(out, json_string_value(value), json_string_length(value));
  } else if (json_is_array(value)) {
    json_array_foreach(value, i, member) {
      abx__buf_text(out, i ? separator : "");
      describe(out, member, ",");
    }
  } else if (json_is_object(value)) {
    json_object_foreach(value, key, member) {
      if (strcmp(key, "to_host") == 0) continue;
      bool is_subject = strcmp(key, "rule") == 0 || strcmp(key, "name") == 0;
      abx__buf_printf(out, "%s%s%s", before, is_subject ? "" : ABX__SHOWN(key),
                      is_subject ? "" : "=");
      describe(out, member, ",");
      before = separator;
    }
  } else {
    abx__json_dump(out, value, false);
  }
}

static int add_grant(json_t *grants, const char *kind, const char *name, json_t *value,
                     json_t *origin) {
  abx__buf text = {0};
  abx__buf_printf(&text, "%s%s", name ? ABX__SHOWN(name) : "", name ? ": " : "");
  describe(&text, value, " ");
  json_t *grant = json_pack("{sssosOso}", "kind", kind, "text",
                            text.bad ? NULL : abx__json_text(text.len ? (char *)text.data : ""),
                            "value", value, "origin", origin);
  abx__buf_free(&text);
  if (name) json_object_set_new(grant, "name", abx__json_text(name));
  return json_array_append_new(grants, grant);
}

static int explain_key(json_t *grants, abx__layer *layer, const char *key, json_t *value) {
  abx__place place = {NULL, key};
  const char *name;
  json_t *member;
  size_t i;
  if (json_is_object(value)) {
    json_object_foreach(value, name, member) {
      ABX__TRY(add_grant(grants, key, name, member, origin_of(layer, &(abx__place){&place, name})));
    }
  } else if (json_is_array(value) && strcmp(key, "command") != 0 && strcmp(key, "resume") != 0 &&
             strcmp(key, "entrypoint") != 0) {
    json_array_foreach(value, i, member) {
      ABX__TRY(add_grant(grants, strcmp(key, "host_ports") == 0 ? "allow" : key, NULL, member,
                         origin_of(layer, &(abx__place){&place, NULL, i + 1})));
    }
  } else {
    return add_grant(grants, key, NULL, value, origin_of(layer, &place));
  }
  return 0;
}

/* The rules of the logins that the user has signed in to. */
static int explain_login_rules(const abx__policy *policy, json_t *grants, abx__layer *layer) {
  abx__place logins = {NULL, "logins"};
  const json_t *settled = json_object_get(policy->settings.document, "logins");
  const char *name;
  json_t *login, *rule;
  size_t i;
  json_object_foreach(json_object_get(layer->table, "logins"), name, login) {
    if (!json_object_get(json_object_get(settled, name), "secret")) continue;
    json_array_foreach(json_object_get(login, "rules"), i, rule) {
      ABX__TRY(
          add_grant(grants, "allow", NULL, rule, origin_of(layer, &(abx__place){&logins, name})));
    }
  }
  return 0;
}

static int explain_layer(const abx__policy *policy, json_t *grants, abx__layer *layer) {
  const char *key;
  json_t *value;
  if (layer->lent) return 0;
  json_object_foreach(layer->table, key, value) {
    /* The profile that found them describes `host_tools` in its `carried`. */
    if (strcmp(key, "description") == 0 || strcmp(key, "host_tools") == 0) continue;
    if (strcmp(key, "volumes") == 0 && policy->settings.untrusted) continue;
    /* The built-in risks and formats grant nothing and are many; the settings list them. */
    if ((strcmp(key, "risks") == 0 || strcmp(key, "model_formats") == 0) && layer->built_in)
      continue;
    if ((strcmp(key, "secrets") == 0 || strcmp(key, "logins") == 0) && policy->settings.no_secrets)
      continue;
    ABX__TRY(explain_key(grants, layer, key, value));
  }
  for (size_t i = 0; i < ABX__HOOK_COUNT; i++) {
    if (!layer->hooks[i]) continue;
    json_t *name = json_string(abx__hook_names[i]);
    int rc = add_grant(grants, "hook", NULL, name,
                       origin_of(layer, &(abx__place){NULL, abx__hook_names[i]}));
    json_decref(name);
    ABX__TRY(rc);
  }
  return explain_login_rules(policy, grants, layer);
}

static bool is_in_force(const abx__policy *policy, const abx__rule *implied) {
  abx__target target;
  abx__candidates found;
  char name[ABX__HOST_SIZE + 1] = "*";
  if (abx__target_parse(implied->text, &target, NULL) < 0) return false;
  memcpy(name + (target.kind != ABX__HOST_NAME), target.name, strlen(target.name) + 1);
  abx__rules_find(&policy->rules, target.kind == ABX__HOST_NETWORK ? NULL : name, &target.network,
                  &found);
  for (size_t i = 0; i < found.count; i++)
    for (const abx__rule *rule = found.hosts[i]; rule; rule = rule->older)
      if (rule->kind == ABX__RULE_ALLOW) return false;
  return true;
}

static int explain(abx__policy *policy, json_t *grants, json_t *untrusted) {
  for (abx__node *node = policy->layers.first; node; node = node->next)
    ABX__TRY(explain_layer(policy, grants, ABX__OWNER(node, abx__layer, node)));
  for (size_t i = 0; i < policy->rules.count; i++) {
    const abx__rule *rule = policy->rules.all[i];
    if (rule->kind == ABX__RULE_IMPLIED && is_in_force(policy, rule))
      ABX__TRY(add_grant(grants, "allow", NULL, rule->source, json_string("implied by a secret")));
  }
  const char *path;
  json_t *file;
  json_object_foreach(policy->untrusted, path, file) ABX__TRY(json_array_append(untrusted, file));
  return 0;
}

json_t *abx__policy_explain(abx__policy *policy) {
  json_t *result = json_pack("{sOsss[]s[]}", "settings", policy->settings.document, "hash",
                             policy->hash, "grants", "untrusted");
  if (result &&
      (!policy->setup ||
       json_object_set_new(result, "setup", abx__policy_explain(policy->setup)) == 0) &&
      explain(policy, json_object_get(result, "grants"), json_object_get(result, "untrusted")) == 0)
    return result;
  json_decref(result);
  return NULL;
}

json_t *abx__policy_rule_origin(abx__policy *policy, const char *rule) {
  static const char *const keys[] = {"allow", "deny", "host_ports"};
  json_t *source;
  size_t i;
  for (abx__node *node = policy->layers.first; node; node = node->next) {
    abx__layer *layer = ABX__OWNER(node, abx__layer, node);
    for (const char *const *key = keys; key < keys + ABX__COUNT(keys); key++) {
      json_array_foreach(json_object_get(layer->table, *key), i, source) {
        if (abx__json_string(source, "rule") == rule)
          return origin_of(layer, &(abx__place){&(abx__place){NULL, *key}, NULL, i + 1});
      }
    }
  }
  return NULL;
}
