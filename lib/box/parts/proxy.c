/* Sets up a box's CA, secrets and HTTP proxy. What must outlast a restart is in http.json: the CA,
 * the placeholders, and digests of the credentials that bound hosts have issued. No secret is. */
#include "box/parts/proxy.h"

#include <errno.h>
#include <stdlib.h>

#include "box/parts/login.h"
#include "box/parts/parts.h"
#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "http/proxy.h"
#include "secrets/credentials.h"
#include "tls/roots.h"

enum { STORED_VERSION = 1 };

typedef struct abx__http_state {
  char path[PATH_MAX];
  json_t *stored;
  json_t *placeholders; /* the loop's copy, since `prepare` adds to the stored ones */
  json_t *given;        /* by set_secret, so that they outlast a restore */

  /* From `prepare` until `detach`. */
  abx__ca *ca;
  abx__secrets *secrets;
  char *extra_roots;
  abx__logins logins;
  abx__http *proxy;
} http_state;

abx__http *abx__box_http(abx_box *box) { return box->http ? box->http->proxy : NULL; }

json_t *abx__box_placeholders(abx_box *box) { return box->http ? box->http->placeholders : NULL; }

void abx__box_forget_credentials(abx_box *box) {
  http_state *part = box->http;
  json_object_clear(json_object_get(part->stored, "placeholders"));
  json_object_del(part->stored, "issued");
  if (abx__json_save(part->path, part->stored, STORED_VERSION, false, &(abx__error){0}) < 0)
    abx__remove_tree(part->path, NULL);
}

static bool publish_placeholders(http_state *part) {
  json_t *copy = json_deep_copy(json_object_get(part->stored, "placeholders"));
  if (!copy) return false;
  json_decref(part->placeholders);
  part->placeholders = copy;
  return true;
}

static int open_part(abx_box *box, abx__error *error) {
  http_state *part = box->http = calloc(1, sizeof *part);
  if (!part) return abx__fail_memory(error);
  ABX__TRY(abx__path(part->path, error, "%s/http.json", box->folder));
  int rc = abx__json_load(part->path, STORED_VERSION, &part->stored, error);
  /* All of it can be made again, so damage must not keep anyone from the box's work. */
  if (rc == ABX_EPROTO)
    abx__box_notice(box, "secrets", "%s; the box gets a new CA and new placeholders", error->text);
  else if (rc < 0 && rc != ABX_ENOENT)
    return rc;
  if (rc < 0) part->stored = json_object();
  if (!json_is_object(json_object_get(part->stored, "placeholders")))
    json_object_set_new(part->stored, "placeholders", json_object());
  return publish_placeholders(part) ? 0 : abx__fail_memory(error);
}

static int make_placeholders(http_state *part, const abx__settings *settings, bool *changed,
                             abx__error *error) {
  json_t *placeholders = json_object_get(part->stored, "placeholders");
  for (size_t i = 0; i < settings->secrets.count; i++) {
    const char *name = settings->secrets.items[i].name;
    if (abx__placeholder_valid(abx__json_string(placeholders, name))) continue;
    char made[ABX__PLACEHOLDER_SIZE];
    ABX__TRY(abx__placeholder_make(made, error));
    if (json_object_set_new(placeholders, name, json_string(made)) < 0)
      return abx__fail_memory(error);
    *changed = true;
  }
  return 0;
}

static int take_found_secrets(abx_box *box, abx__secrets *secrets, abx__error *error) {
  for (size_t i = 0; i < secrets->count; i++) {
    abx__secret *secret = &secrets->items[i];
    const abx__secret_source *from = &secret->setting->from;
    const json_t *found =
        from->kind == ABX__FROM_FOUND ? abx__policy_found(box->policy, from->name) : NULL;
    const json_t *given = json_object_get(box->http->given, secret->name);
    char *value;
    if (given) found = given;
    if (!found) continue;
    ABX__TRY(abx__secret_clean(secret, json_string_value(found), json_string_length(found), &value,
                               error));
    abx__secret_set_value(secret, value);
  }
  return 0;
}

static int prepare_secrets(abx_box *box, abx__job *job, bool *changed, abx__error *error) {
  http_state *part = box->http;
  ABX__TRY(make_placeholders(part, &box->settings, changed, error));
  ABX__TRY(abx__secrets_new(box->ctx, &box->settings, json_object_get(part->stored, "placeholders"),
                            &part->secrets, error));
  ABX__TRY(take_found_secrets(box, part->secrets, error));
  /* Offline no value could go anywhere, so none is fetched. */
  if (!box->settings.offline && abx__secrets_load(part->secrets, job, error) < 0)
    return abx__box_suggest_login(box, error);

  const char *issued = abx__json_string(part->stored, "issued");
  abx__buf *digests = &part->secrets->issued;
  if (issued && (!abx__base64_decode(digests, issued, strlen(issued)) ||
                 digests->len % ABX__ISSUED_DIGEST != 0))
    abx__buf_free(digests);

  for (size_t i = 0; i < part->secrets->count; i++) {
    const abx__secret *secret = &part->secrets->items[i];
    if (!secret->left_out &&
        json_object_set_new(box->plan.env, secret->name, json_string(secret->placeholder)) < 0)
      return abx__fail_memory(error);
  }
  return 0;
}

/* Tools such as ssh refuse a file in the home folder that others can read. */
static int mode_of(const abx__file_setting *file) {
  bool is_script = file->text.left >= 2 && memcmp(file->text.at, "#!", 2) == 0;
  return (is_script ? 0755 : 0644) & (file->at[0] == '~' ? 0700 : 0777);
}

static int prepare_files(abx_box *box, abx__error *error) {
  for (size_t i = 0; i < box->settings.files.count; i++) {
    const abx__file_setting *setting = &box->settings.files.items[i];
    if (setting->from) continue; /* see host_files.h */
    abx__buf content = {0};
    abx__buf_text(&content, "");
    abx__secrets_expand(box->http->secrets, (const char *)setting->text.at, setting->text.left,
                        &content);
    json_t *file = content.bad ? NULL
                               : json_pack("{s:o,s:o,s:i}", "path", abx__json_text(setting->at),
                                           "content", abx__json_bytes(content.data, content.len),
                                           "mode", mode_of(setting));
    abx__buf_free(&content);
    if (json_array_append_new(box->plan.files, file) < 0) return abx__fail_memory(error);
  }
  return 0;
}

static int read_extra_roots(abx_box *box, abx__error *error) {
  abx__strings paths = box->settings.ca;
  if (paths.count == 0) return 0;
  abx__buf pem = {0};
  int rc = 0;
  for (size_t i = 0; i < paths.count && rc == 0; i++)
    rc = abx__roots_read_file(paths.items[i], &pem, error);
  if (rc < 0) abx__fail(error, rc, "ca: %s", error->text);
  box->http->extra_roots = abx__buf_detach(&pem);
  return rc == 0 && !box->http->extra_roots ? abx__fail_memory(error) : rc;
}

/* The guest trusts the policy's roots too, for the hosts whose TLS is passed through. */
static int prepare_ca(abx_box *box, bool *changed, abx__error *error) {
  http_state *part = box->http;
  ABX__TRY(read_extra_roots(box, error));
  errno = 0;
  part->ca = abx__ca_load(json_object_get(part->stored, "ca"));
  if (!part->ca && errno == ENOMEM)
    return abx__fail_memory(error); /* snapshots trust the old one */
  if (!part->ca) {
    if (!(part->ca = abx__ca_new()) ||
        json_object_set_new(part->stored, "ca", abx__ca_save(part->ca)) < 0)
      return abx__fail(error, ABX_ESYS, "the box's CA could not be made: no memory or no entropy");
    *changed = true;
  }
  abx__buf pem = {0};
  abx__ca_write_pem(part->ca, &pem);
  if (part->extra_roots) abx__buf_text(&pem, part->extra_roots);
  return (box->plan.ca_pem = abx__buf_detach(&pem)) ? 0 : abx__fail_memory(error);
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  http_state *part = box->http;
  bool changed = false;
  ABX__TRY(prepare_secrets(box, job, &changed, error));
  ABX__TRY(prepare_files(box, error));
  if (!box->settings.offline) ABX__TRY(prepare_ca(box, &changed, error));
  ABX__TRY(abx__box_prepare_logins(box, part->secrets, part->extra_roots, &part->logins, error));
  return changed ? abx__json_save(part->path, part->stored, STORED_VERSION, false, error) : 0;
}

static void on_refreshed(void *user, const abx__error *error) {
  abx_box *box = user;
  if (error) abx__box_notice(box, "secrets", "%s", error->text);
  abx__http_wake(box->http->proxy);
}

static bool guest_is_emulated(void *user) {
  const abx_box *box = user;
  return box->vm && abx__vm_emulated(box->vm);
}

static void attach(abx_box *box) {
  http_state *part = box->http;
  abx__error error;
  part->secrets->refreshed = on_refreshed;
  part->secrets->user = box;
  part->proxy =
      abx__http_new(&(abx__http_spec){box->ctx, box->policy, box->audit, part->ca, part->secrets,
                                      part->extra_roots, &part->logins, guest_is_emulated, box});
  bool good = part->proxy && publish_placeholders(part);
  if (!good) abx__fail_memory(&error);
  abx__box_step_done(box, good ? NULL : &error);
}

/* If this fails, the guest only has to log in again. */
static void save_issued(http_state *part) {
  const abx__buf *digests = &part->secrets->issued;
  if (digests->len == 0) return;
  abx__buf text = {0};
  abx__base64_encode(&text, digests->data, digests->len);
  if (!text.bad &&
      json_object_set_new(part->stored, "issued", abx__json_bytes(text.data, text.len)) == 0)
    abx__json_save(part->path, part->stored, STORED_VERSION, false, &(abx__error){0});
  abx__buf_free(&text);
}

void abx__box_save_issued(abx_box *box) {
  if (box->http->proxy) save_issued(box->http);
}

static void detach(abx_box *box) {
  http_state *part = box->http;
  abx__box_save_issued(box);
  abx__http_free(part->proxy);
  abx__logins_free(&part->logins);
  abx__secrets_free(part->secrets);
  abx__ca_free(part->ca);
  free(part->extra_roots);
  part->proxy = NULL;
  part->secrets = NULL;
  part->ca = NULL;
  part->extra_roots = NULL;
}

static void close_part(abx_box *box) {
  if (!box->http) return;
  json_decref(box->http->stored);
  json_decref(box->http->placeholders);
  json_decref(box->http->given);
  free(box->http);
  box->http = NULL;
}

static void set_secret(abx_op *op) {
  http_state *part = op->box->http;
  const char *name = abx__json_string(op->options, "name");
  const json_t *text = json_object_get(op->options, "value");
  abx__secret *secret = abx__secrets_find(part->secrets, name);
  if (!secret) {
    abx__op_fail(op, ABX_ENOENT, "the box has no secret called %s; %s", ABX__SHOWN(name),
                 op->box->settings.no_secrets
                     ? "it runs with no_secrets"
                     : "name it in the policy's `secrets`, with the hosts that it is for");
    return;
  }
  abx__error error;
  char *value = NULL;
  if (abx__secret_clean(secret, json_string_value(text), json_string_length(text), &value,
                        &error)) {
    abx__op_fail(op, error.code == ABX_ENOENT ? ABX_EINVAL : error.code, "%s", error.text);
    return;
  }
  if (!part->given) part->given = json_object();
  json_object_set_new(part->given, name, json_deep_copy(text));
  /* Commands that start from now on get the placeholder of an optional secret that had no value. */
  json_object_set_new(op->box->plan.env, name, json_string(secret->placeholder));
  abx__secret_set_value(secret, value);
  abx__http_wake(part->proxy);
  abx__audit_write(op->box->audit, "policy",
                   json_pack("{s:s,s:s}", "event", "set_secret", "name", name));
  abx__op_conclude(op, NULL);
}

const abx__method abx__http_methods[] = {
    {"set_secret", "name:string! value:string!", ABX__NEEDS_RUNNING, set_secret},
    {0},
};

const abx__part abx__http_part = {.open = open_part,
                                  .close = close_part,
                                  .purposes = ABX__FOR_COMMANDS,
                                  .prepare = prepare,
                                  .attach = attach,
                                  .detach = detach};
