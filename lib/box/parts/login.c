/* Implements sign-in boxes and abx_logins(), and decides what other boxes get of a login. */
#include "box/parts/login.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "box/parts/parts.h"
#include "core/fs.h"
#include "core/text.h"
#include "policy/load/logins.h"

/* Only the caller of abx_box_start() can ask for a sign-in. No policy can, and it is not stored. */
static int open_part(abx_box *box, abx__error *error) {
  const char *name = box->options.login;
  if (box->purpose != ABX__FOR_SIGN_IN) return 0;
  if (box->options.name && !box->options.new)
    return abx__fail(error, ABX_EINVAL, "a sign-in needs a fresh box: give no name, or set new");
  if (!box->policy || box->settings.has_workspace)
    return abx__fail(error, ABX_EINVAL, "a sign-in needs a policy with no workspace");
  int rc = abx__policy_begin_sign_in(box->policy, name, error);
  abx__settings_copy(&box->settings, abx__policy_settings(box->policy));
  return rc;
}

static json_t *expanded(const json_t *login, const json_t *text) {
  abx__buf content = {0};
  abx__buf_text(&content, "");
  abx__login_expand(login, json_string_value(text), json_string_length(text), &content);
  json_t *result = content.bad ? NULL : abx__json_bytes(content.data, content.len);
  abx__buf_free(&content);
  return result;
}

static int add_to_plan(abx__plan *plan, const json_t *login) {
  const char *key;
  json_t *text;
  json_object_foreach(json_object_get(login, "files"), key, text) {
    for (size_t i = json_array_size(plan->files); i-- > 0;) {
      const char *path = abx__json_string(json_array_get(plan->files, i), "path");
      if (path && strcmp(path, key) == 0) json_array_remove(plan->files, i);
    }
    ABX__TRY(json_array_append_new(
        plan->files, json_pack("{so so si}", "path", abx__json_text(key), "content",
                               expanded(login, text), "mode", key[0] == '~' ? 0600 : 0644)));
  }
  json_object_foreach(json_object_get(login, "env"), key, text)
      ABX__TRY(json_object_set_new(plan->env, key, expanded(login, text)));
  return 0;
}

static int use_stored(abx_box *box, json_t *login, abx__error *error) {
  json_t *record;
  ABX__TRY(abx__login_load_for(login, &record, error));
  int rc = json_object_set_new(login, "shown", abx__login_shown(record));
  json_decref(record);
  return rc < 0 || add_to_plan(&box->plan, login) < 0 ? abx__fail_memory(error) : 0;
}

/* Adds what login.h lists, but for `shown`. */
static int complete(abx_box *box, const char *name, const abx__secret *secret,
                    const char *extra_roots, json_t *login, abx__error *error) {
  char store[PATH_MAX];
  abx__token_endpoint endpoint;
  ABX__TRY(abx__login_path(store, box->ctx, name, error));
  if (!abx__token_endpoint_parse(abx__json_string(login, "token_url"), &endpoint))
    return abx__fail(error, ABX_EPOLICY, "logins.%s.token_url is not valid", name);
  const char *wanted = box->options.login;
  bool direct = box->settings.no_proxy;
  json_t *more = json_pack(
      "{ss so so ss* ss* sb ss*}", "name", name, "store", abx__json_text(store), "route",
      abx__policy_token_route(box->policy, &endpoint), "roots", extra_roots, "proxy",
      direct ? "" : abx__policy_proxy(box->policy), "signs_in", wanted && strcmp(wanted, name) == 0,
      "placeholder", secret ? secret->placeholder : NULL);
  int rc = json_object_update(login, more);
  json_decref(more);
  return rc < 0 ? abx__fail_memory(error) : 0;
}

int abx__box_prepare_logins(abx_box *box, abx__secrets *secrets, const char *extra_roots,
                            abx__logins *logins, abx__error *error) {
  if (!(logins->all = json_array())) return abx__fail_memory(error);
  for (size_t i = 0; i < box->settings.logins.count; i++) {
    const abx__login_setting *setting = &box->settings.logins.items[i];
    json_t *login = json_deep_copy(setting->description);
    if (json_array_append_new(logins->all, login) < 0) return abx__fail_memory(error);
    abx__secret *secret = setting->secret ? abx__secrets_find(secrets, setting->secret) : NULL;
    ABX__TRY(complete(box, setting->name, secret, extra_roots, login, error));
    if (!secret) continue;
    json_decref(secret->login);
    if (!(secret->login = json_deep_copy(login))) return abx__fail_memory(error);
    if (!abx__json_bool(login, "signs_in")) ABX__TRY(use_stored(box, login, error));
  }
  return 0;
}

int abx__box_suggest_login(const abx_box *box, abx__error *error) {
  for (size_t i = 0; i < box->settings.logins.count; i++) {
    const abx__login_setting *login = &box->settings.logins.items[i];
    for (size_t j = 0; j < login->replaces.count; j++) {
      char start[128];
      snprintf(start, sizeof start, "the secret %s has no value", login->replaces.items[j]);
      if (abx__starts_with(error->text, start))
        return abx__fail(error, error->code, "%s. With a subscription, run 'agentbox login %s'",
                         error->text, login->name);
    }
  }
  return error->code;
}

static int list_one(json_t *list, const abx_ctx *ctx, char *file, abx__error *error) {
  char path[PATH_MAX];
  if (!abx__ends_with(file, ".json")) return 0;
  *strrchr(file, '.') = '\0';
  if (!abx__login_name_valid(file)) return 0;
  ABX__TRY(abx__login_path(path, ctx, file, error));
  json_t *record;
  abx__error why;
  bool loaded = abx__login_load(path, file, &record, &why) == 0;
  const char *problem = loaded ? abx__json_string(record, "failure") : why.text;
  int rc = json_array_append_new(
      list,
      json_pack("{ss sO? sO? sO? so}", "name", file, "hosts", json_object_get(record, "hosts"),
                "created_ms", json_object_get(record, "created"), "expires_ms",
                json_object_get(record, "expires"), "problem", abx__json_text(problem)));
  json_decref(record);
  return rc < 0 ? abx__fail_memory(error) : 0;
}

static int list_logins(json_t *list, const abx_ctx *ctx, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/logins", ctx->folders.data));
  struct dirent **files = NULL;
  int count = scandir(folder, &files, NULL, alphasort);
  int rc = count >= 0 || errno == ENOENT ? 0 : abx__fail_errno(error, "cannot list the logins");
  for (int i = 0; i < count; i++) {
    if (rc == 0) rc = list_one(list, ctx, files[i]->d_name, error);
    free(files[i]);
  }
  free((void *)files);
  return rc;
}

static int logins_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *removed = abx__json_string(op->options, "remove");
  char path[PATH_MAX];
  if (removed) {
    if (!abx__login_name_valid(removed))
      return abx__fail(error, ABX_EINVAL, "%s is not the name of a login", ABX__SHOWN(removed));
    ABX__TRY(abx__login_path(path, op->ctx, removed, error));
    ABX__TRY(abx__login_remove(job, path, removed, error));
  }
  json_t *list = json_array();
  int rc = list ? list_logins(list, op->ctx, error) : abx__fail_memory(error);
  if (rc == 0) return *result = list, 0;
  json_decref(list);
  return rc;
}

static void run_logins(abx_op *op) { abx__op_run_job(op, logins_work, NULL); }

const abx__method abx__login_methods[] = {
    {"logins", "remove:string", ABX__NEEDS_NO_BOX, run_logins}, {0}};

const abx__part abx__login_part = {.open = open_part};
