/* Checks a policy's `logins`, and applies them to its settings. */
#include "policy/load/logins.h"

#include <stdio.h>
#include <unistd.h>

#include "core/ascii.h"
#include "core/fs.h"
#include "core/text.h"
#include "policy/state.h"

#define SECRET_PREFIX "AGENTBOX_LOGIN_"

enum { MAX_NAME = 40 };

bool abx__token_endpoint_parse(const char *url, abx__token_endpoint *out) {
  const char *path = url && abx__starts_with(url, "https://") ? strchr(url + 8, '/') : NULL;
  char origin[ABX__TARGET_TEXT_SIZE];
  abx__target target;
  if (!path || (size_t)(path - url) >= sizeof origin || strlen(path) > ABX__MAX_GLOB) return false;
  for (const char *at = path; *at; at++)
    if (!abx__ascii_alnum(*at) && !strchr("/-._~", *at)) return false;
  snprintf(origin, sizeof origin, "%.*s", (int)(path - url), url);
  if (abx__target_parse(origin, &target, NULL) < 0 || target.kind != ABX__HOST_NAME ||
      *target.to_host || target.first_port != target.last_port)
    return false;
  *out = (abx__token_endpoint){.port = target.first_port, .path = path};
  memcpy(out->host, target.name, sizeof out->host);
  return true;
}

bool abx__login_name_valid(const char *name) {
  return name && abx__ascii_alnum(*name) && strlen(name) <= MAX_NAME &&
         !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

int abx__login_path(char out[PATH_MAX], const abx_ctx *ctx, const char *name, abx__error *error) {
  return abx__path(out, error, "%s/logins/%s.json", ctx->folders.data, name);
}

static void remove_keys(json_t *from, json_t *map) {
  const char *key;
  json_t *unused;
  json_object_foreach(map, key, unused) json_object_del(from, key);
}

static int add_secret(json_t *settings, const char *name, json_t *login) {
  /* The sign-in box of a login that is stored already has its secret. */
  if (json_object_get(login, "secret")) return 0;
  char secret[sizeof SECRET_PREFIX + MAX_NAME] = SECRET_PREFIX;
  for (char *to = secret + strlen(secret), *from = (char *)name; *from; from++)
    *to++ = (char)(*from == '-' ? '_' : abx__ascii_upper(*from));
  json_t *secrets = json_object_get(settings, "secrets"), *replaced;
  size_t i;
  /* The shortest ttl: the store is read again, since another box may have renewed the token. */
  json_t *added = json_pack("{sO s{ss} si sb s[]}", "hosts", json_object_get(login, "hosts"),
                            "from", "login", name, "ttl", 1, "optional", false, "guarded_hosts");
  ABX__TRY(json_object_set_new(secrets, secret, added));
  json_array_foreach(json_object_get(login, "replaces"), i, replaced) {
    /* A replaced key's rules stay, so its hosts must go on refusing anyone else's key. */
    json_t *hosts = json_object_get(json_object_get(secrets, json_string_value(replaced)), "hosts");
    if (json_object_get(secrets, json_string_value(replaced)) == added) continue;
    if (hosts) ABX__TRY(json_array_extend(json_object_get(added, "guarded_hosts"), hosts));
    if (json_object_del(secrets, json_string_value(replaced)) == 0)
      ABX__TRY(json_array_append(json_object_get(settings, "dropped_secrets"), replaced));
  }
  return json_object_set_new(login, "secret", json_string(secret));
}

static int add_rules(abx__policy *policy, const json_t *rules, abx__error *error) {
  for (size_t i = 0; i < json_array_size(rules); i++)
    ABX__TRY(
        abx__rules_add(&policy->rules, ABX__RULE_ALLOW, json_array_get(rules, i), NULL, error));
  return 0;
}

static int allow_endpoint(abx__policy *policy, const json_t *login, abx__error *error) {
  abx__token_endpoint endpoint;
  char host[ABX__TARGET_TEXT_SIZE];
  if (!abx__token_endpoint_parse(abx__json_string(login, "token_url"), &endpoint))
    return abx__fail(error, ABX_EPOLICY, "a login's token_url is not valid");
  snprintf(host, sizeof host, "%s:%u", endpoint.host, endpoint.port);
  return abx__policy_bind_host(policy, abx__json_string(login, "secret"), host, endpoint.path,
                               error);
}

int abx__policy_settle_logins(abx__policy *policy, abx__error *error) {
  if (abx__json_bool(policy->merged, "no_secrets")) json_object_del(policy->merged, "logins");
  const char *name;
  json_t *login;
  json_object_foreach(json_object_get(policy->merged, "logins"), name, login) {
    if (!json_object_get(login, "command") || !json_object_get(login, "token_url") ||
        !json_array_size(json_object_get(login, "hosts")))
      return abx__fail(error, ABX_EPOLICY, "logins.%s needs command, token_url and hosts", name);
    char path[PATH_MAX];
    ABX__TRY(abx__login_path(path, policy->ctx, name, error));
    if (access(path, F_OK) != 0) continue;
    if (add_secret(policy->merged, name, login) < 0) return abx__fail_memory(error);
    remove_keys(json_object_get(policy->merged, "env"), json_object_get(login, "env"));
    ABX__TRY(add_rules(policy, json_object_get(login, "rules"), error));
  }
  /* After all rules, since one of them might pass an endpoint through. */
  json_object_foreach(json_object_get(policy->merged, "logins"), name, login) {
    if (json_object_get(login, "secret")) ABX__TRY(allow_endpoint(policy, login, error));
  }
  return 0;
}

int abx__policy_begin_sign_in(abx__policy *policy, const char *name, abx__error *error) {
  json_t *settings = policy->merged, *item;
  json_t *login = json_object_get(json_object_get(settings, "logins"), name);
  size_t i;
  if (policy->settings.offline || policy->settings.no_secrets)
    return abx__fail(error, ABX_EPOLICY, "nobody can sign in under offline or no_secrets");
  if (!login)
    return abx__fail(error, ABX_ENOENT, "the policy describes no login called %s",
                     ABX__SHOWN(name));
  json_t *ports = json_object_get(login, "ports");
  if (add_secret(settings, name, login) < 0 ||
      (ports && json_array_extend(json_object_get(settings, "ports"), ports) < 0))
    return abx__fail_memory(error);
  json_object_clear(json_object_get(settings, "volumes"));
  abx__policy_drop_host_files(policy);
  /* Docker's data is a volume too, and its containers may start by themselves. */
  json_object_set_new(settings, "docker", json_false());
  json_object_del(json_object_get(settings, "devcontainer"), "commands");
  ABX__TRY(abx__settings_read(&policy->settings, settings, error));
  ABX__TRY(add_rules(policy, json_object_get(login, "rules"), error));
  ABX__TRY(add_rules(policy, json_object_get(login, "allow"), error));
  json_array_foreach(json_object_get(login, "hosts"), i, item) {
    ABX__TRY(abx__policy_bind_host(policy, abx__json_string(login, "secret"),
                                   json_string_value(item), NULL, error));
  }
  return allow_endpoint(policy, login, error);
}

json_t *abx__policy_token_route(const abx__policy *policy, const abx__token_endpoint *endpoint) {
  abx__question question = {
      .hook = ABX__ON_CONNECT, .host = endpoint->host, .port = endpoint->port};
  abx__verdict verdict = {0};
  if (abx__rules_judge(&policy->rules, &question, &verdict) != ABX__ALLOWED || !verdict.to_host)
    return json_null();
  bool v6 = strchr(verdict.to_host, ':');
  return json_sprintf("%s:%u:%s%s%s:%u", endpoint->host, endpoint->port, v6 ? "[" : "",
                      verdict.to_host, v6 ? "]" : "",
                      verdict.to_port ? verdict.to_port : endpoint->port);
}
