/* Runs one RUN instruction or download in a box of its own. The box belongs to a private context,
 * whose loop runs on the build's thread. For a RUN its own root is only a place to stand: the
 * guest moves into the image's (wire/layer.h) before the command starts. */
#include <stdlib.h>

#include "box/parts/proxy.h"
#include "build/state.h"
#include "core/text.h"
#include "policy/load/load.h"
#include "wire/layer.h"

#define APT_CONFIG ABX__LAYER_OWN "/apt.conf"
#define WGETRC ABX__LAYER_OWN "/wgetrc"
#define BUNDLE ABX__LAYER_OWN "/etc/ssl/certs/ca-certificates.crt"

enum { CANCEL_POLL_MS = 100, IDLE_LIMIT_MS = 10 * 60 * 1000, MAX_RULES_NAMED = 4 };

typedef struct step_box {
  abx__builder *builder;
  abx__build_run *run;
  abx__error *error;
  abx_ctx *ctx;
  abx_box *box;
  json_t *description; /* the box's `build` */
  abx__build_log log;
  abx__buf head, rules; /* of requests; " --allow RULE" for each host that was blocked */
  size_t rule_count;
  abx__blob_writer layer;
  abx__error layer_error;
  bool rpc_done;
  abx__error rpc_error;
} step_box;

void abx__build_mount_file(abx__buf *mounts, const char *path, uint32_t mode, uint32_t uid,
                           uint32_t gid, const char *content) {
  abx__buf_u8(mounts, ABX__LAYER_FILE);
  abx__buf_string(mounts, path);
  abx__buf_u32(mounts, mode);
  abx__buf_u32(mounts, uid);
  abx__buf_u32(mounts, gid);
  abx__buf_string(mounts, content);
}

static abx__job *job_of(const step_box *self) { return self->builder->store->job; }

/* The network's hint ends in the rule, unless a rule or a hook refused on purpose. */
static void on_notice(step_box *self, const json_t *notice) {
  const char *topic = abx__json_string(notice, "topic"), *text = abx__json_string(notice, "text");
  if (strcmp(topic, "blocked") != 0 || !strstr(text, "   allow with: "))
    abx__job_notice(job_of(self), topic, "%s", text);
  else if (self->rule_count++ < MAX_RULES_NAMED)
    abx__buf_printf(&self->rules, " --allow%s", strrchr(text, ' '));
}

static void on_download(step_box *self, const void *data, size_t len) {
  if (!self->layer_error.code) abx__blob_write(&self->layer, data, len, &self->layer_error);
  abx__job_progress(job_of(self), "downloading", self->layer.size, 0, "bytes");
}

static void on_event(const abx_event *event, void *user) {
  step_box *self = user;
  const json_t *value = abx__json_of(event->value);
  if (event->kind == ABX_EVENT_STDOUT && self->run->is_download)
    on_download(self, event->data, event->len);
  else if (event->kind == ABX_EVENT_STDOUT || event->kind == ABX_EVENT_STDERR)
    abx__build_log_add(&self->log, event->data, event->len);
  else if (event->kind == ABX_EVENT_NOTICE)
    on_notice(self, value);
  else if (event->kind == ABX_EVENT_QUESTION)
    abx_box_decide(self->box, event->id, ABX_DENY, NULL);
  else if (event->kind == ABX_EVENT_PROGRESS)
    abx__job_progress(job_of(self), abx__json_string(value, "what"),
                      (uint64_t)abx__json_int(value, "done", 0),
                      (uint64_t)abx__json_int(value, "total", 0), abx__json_string(value, "unit"));
}

/* Takes `options`. `result` may be NULL. */
static int call(step_box *self, const char *method, json_t *options, json_t **result) {
  abx_op *op;
  int rc = abx__box_call(self->box, method, options, &op);
  if (rc < 0) return abx__fail(self->error, rc, "%s", abx_ctx_error(self->ctx));
  abx_op_listen(op, on_event, self);
  while (!op->done && !self->layer_error.code && !abx__job_cancelled(job_of(self)))
    abx_ctx_run(self->ctx, CANCEL_POLL_MS);
  if (self->layer_error.code)
    rc = abx__fail(self->error, self->layer_error.code, "%s", self->layer_error.text);
  else if (!op->done)
    rc = abx__fail(self->error, ABX_ECANCELED, "cancelled");
  else if ((rc = abx_op_status(op)) < 0)
    abx__fail(self->error, rc, "%s", abx_op_error(op));
  else if (result)
    *result = json_incref(abx__json_of(abx_op_result(op)));
  abx_op_free(op);
  return rc;
}

static void on_rpc_done(void *user, const abx__error *error) {
  step_box *self = user;
  self->rpc_done = true;
  self->rpc_error = error ? *error : (abx__error){0};
}

static int ask_guest(step_box *self, abx__rpc_spec spec) {
  abx__rpc *rpc;
  spec.done = on_rpc_done;
  spec.user = self;
  spec.idle_timeout_ms = IDLE_LIMIT_MS;
  self->rpc_done = false;
  if (!self->box->link) return abx__fail(self->error, ABX_EGUEST, "the step's box has stopped");
  ABX__TRY(abx__rpc_start(self->box->link, &spec, &rpc, self->error));
  while (!self->rpc_done && !abx__job_cancelled(job_of(self)))
    abx_ctx_run(self->ctx, CANCEL_POLL_MS);
  if (!self->rpc_done) abx__rpc_cancel(rpc);
  while (!self->rpc_done) abx_ctx_run(self->ctx, CANCEL_POLL_MS);
  if (self->rpc_error.code) *self->error = self->rpc_error;
  return self->rpc_error.code;
}

static int new_context(step_box *self) {
  const abx__folders *from = &self->builder->ctx->folders;
  if (abx_ctx_new(NULL, NULL, &self->ctx) < 0)
    return abx__fail(self->error, ABX_ESYS, "cannot make a loop for the step");
  abx__folders *to = &self->ctx->folders;
  char **own[] = {&to->config, &to->data, &to->cache, &to->user_home};
  const char *wanted[] = {from->config, from->data, from->cache, from->user_home};
  for (size_t i = 0; i < ABX__COUNT(own); i++) {
    free(*own[i]);
    if (!(*own[i] = strdup(wanted[i]))) return abx__fail_memory(self->error);
  }
  return 0;
}

/* The box's own image is empty, so a step that leaves its root finds nothing of the host's. */
static int describe_box(step_box *self) {
  json_t *image = NULL, *empty = json_pack("{s{} s[]}", "config", "layers");
  int rc = abx__images_put(self->builder->store, json_object_get(empty, "config"),
                           json_object_get(empty, "layers"), true, &image, self->error);
  self->description =
      json_pack("{sO sO}", "image", json_object_get(image, "id"), "disks", self->run->disks);
  json_decref(image);
  json_decref(empty);
  return rc == 0 && !self->description ? abx__fail_memory(self->error) : rc;
}

static int describe_download_box(step_box *self) {
  self->description = json_pack("{ss}", "image", "host");
  return self->description ? 0 : abx__fail_memory(self->error);
}

static int start_box(step_box *self) {
  abx_config *config = NULL;
  ABX__TRY(new_context(self));
  ABX__TRY(self->run->is_download ? describe_download_box(self) : describe_box(self));
  json_t *options = json_pack("{ss}", "name_hint", "build");
  bool ready = options && abx_config_new(&config) == 0 &&
               json_object_update_new(abx__config_document(config),
                                      json_deep_copy(self->builder->spec->config)) == 0 &&
               (!self->run->offline || abx_config_set(config, "offline", "true") == 0);
  int rc = ready ? abx_box_start(self->ctx, config, abx__value_of(options), &self->box)
                 : abx__fail_memory(&self->ctx->error);
  abx_config_free(config);
  json_decref(options);
  if (rc < 0) return abx__fail(self->error, rc, "%s", abx_ctx_error(self->ctx));
  self->box->purpose = ABX__FOR_BUILD_STEP;
  self->box->build = self->description;
  abx_box_listen(self->box, on_event, self);
  return call(self, "ready", json_object(), NULL);
}

/* Of the box's variables, a step gets the placeholders and those that lead to its trust stores. */
static int narrow_environment(step_box *self) {
  abx__plan *plan = &self->box->plan;
  json_t *env = json_object(), *value;
  const char *name;
  int failed = !env;
  json_object_foreach(plan->env, name, value) {
    const char *text = json_string_value(value), *path = text ? strstr(text, "/etc/") : NULL;
    if (json_object_get(abx__box_placeholders(self->box), name))
      failed |= json_object_set(env, name, value);
    else if (path && strcmp(name, "PATH") != 0)
      failed |= json_object_set_new(
          env, name, json_sprintf("%.*s" ABX__LAYER_OWN "%s", (int)(path - text), text, path));
  }
  /* Neither reads the usual variables, and the step may have only just installed the bundle. */
  if (plan->ca_pem) {
    abx__buf *mounts = &self->run->mounts;
    abx__build_mount_file(mounts, APT_CONFIG, 0644, 0, 0,
                          "Acquire::https::CAInfo \"" BUNDLE "\";\n");
    abx__build_mount_file(mounts, WGETRC, 0644, 0, 0, "ca_certificate = " BUNDLE "\n");
    failed |= json_object_update_new(
        env, json_pack("{ss ss}", "APT_CONFIG", APT_CONFIG, "SYSTEM_WGETRC", WGETRC));
  }
  json_decref(plan->env);
  plan->env = env;
  return failed ? abx__fail_memory(self->error) : 0;
}

static int add_secret(step_box *self, const json_t *mount) {
  const char *name = abx__json_string(mount, "name"), *target = abx__json_string(mount, "target");
  const char *variable = abx__json_string(mount, "env");
  json_t *placeholder = name ? json_object_get(self->box->plan.env, name) : NULL;
  if (!placeholder) return 0;
  if (target)
    abx__build_mount_file(&self->run->mounts, target, (uint32_t)abx__json_int(mount, "mode", 0400),
                          (uint32_t)abx__json_int(mount, "uid", 0),
                          (uint32_t)abx__json_int(mount, "gid", 0), json_string_value(placeholder));
  if (!variable || json_object_set(self->run->env, variable, placeholder) == 0) return 0;
  return abx__fail(self->error, ABX_EINVAL, "'%s' cannot name a variable", ABX__SHOWN(variable));
}

static int enter_image(step_box *self) {
  ABX__TRY(narrow_environment(self));
  for (size_t i = 0; i < json_array_size(self->run->secrets); i++)
    ABX__TRY(add_secret(self, json_array_get(self->run->secrets, i)));
  abx__buf_u8(&self->head, 0);
  abx__buf_u8(&self->head, 1);
  abx__buf_string(&self->head, self->box->plan.ca_pem ? self->box->plan.ca_pem : "");
  abx__buf request = {.bad = self->head.bad || self->run->mounts.bad};
  abx__buf_add(&request, self->head.data, self->head.len);
  abx__buf_add(&request, self->run->mounts.data, self->run->mounts.len);
  int rc = ask_guest(self, (abx__rpc_spec){.service = "layer_enter", .request = &request});
  abx__buf_free(&request);
  return rc;
}

/* A command such as `apt-get update` succeeds with a host blocked, and must not be cached so. */
static int judge(step_box *self, const json_t *result) {
  const char *why = abx__json_string(result, "error");
  int status = (int)abx__json_int(result, "status", 0);
  if (self->rules.len)
    return abx__fail(self->error, ABX_EPOLICY,
                     "the step needs a host that the policy does not allow; add%s, or the same to "
                     "the policy's `allow`. To go on without it, deny it",
                     (char *)self->rules.data);
  if (why) return abx__fail(self->error, ABX_EGUEST, "%s", why);
  if (strcmp(abx__json_string(result, "ended"), "deadline") == 0)
    return abx__fail(self->error, ABX_ETIMEDOUT, "the step outlasted the policy's timeout");
  return status ? abx__fail(self->error, ABX_EGUEST, "the %s failed with status %d",
                            self->run->is_download ? "download" : "command", status)
                : 0;
}

static int run_command(step_box *self) {
  const abx__build_run *run = self->run;
  json_t *result = NULL;
  ABX__TRY(call(self, "exec",
                json_pack("{sO sO so so}", "argv", run->argv, "env", run->env, "user",
                          abx__json_text(run->user), "cwd", abx__json_text(run->cwd)),
                &result));
  int rc = judge(self, result);
  json_decref(result);
  abx__build_log_end(&self->log, rc < 0 ? self->error : NULL);
  return rc;
}

static int receive_layer(abx__job *job, int fd, void *user, abx__error *error) {
  (void)job;
  step_box *self = user;
  char chunk[65536];
  for (ssize_t count; (count = abx__read_full(fd, chunk, sizeof chunk));) {
    if (count < 0) return abx__fail_errno(error, "cannot receive the step's layer");
    ABX__TRY(abx__blob_write(&self->layer, chunk, (size_t)count, error));
  }
  return 0;
}

static int collect_layer(step_box *self, char digest[ABX__DIGEST_SIZE]) {
  abx__image_store *store = self->builder->store;
  ABX__TRY(ask_guest(self, (abx__rpc_spec){.service = "quiesce"}));
  ABX__TRY(abx__blob_begin(store, &self->layer, self->error));
  int rc = ask_guest(
      self,
      (abx__rpc_spec){.service = "layer_pack", .request = &self->head, .work = receive_layer});
  if (rc == 0) return abx__blob_finish(store, &self->layer, NULL, digest, self->error);
  abx__blob_abandon(&self->layer);
  return rc;
}

static int run_in_image(step_box *self, char digest[ABX__DIGEST_SIZE]) {
  ABX__TRY(enter_image(self));
  ABX__TRY(run_command(self));
  return collect_layer(self, digest);
}

static int download(step_box *self, char digest[ABX__DIGEST_SIZE]) {
  abx__image_store *store = self->builder->store;
  ABX__TRY(abx__blob_begin(store, &self->layer, self->error));
  int rc = run_command(self);
  if (rc == 0) return abx__blob_finish(store, &self->layer, NULL, digest, self->error);
  abx__blob_abandon(&self->layer);
  return rc;
}

int abx__build_in_box(abx__builder *builder, abx__build_run *run, char digest[ABX__DIGEST_SIZE]) {
  step_box self = {.builder = builder, .run = run, .error = builder->error};
  if (builder->spec->show_output) self.log.job = job_of(&self);
  int rc = start_box(&self);
  if (rc == 0) rc = (run->is_download ? download : run_in_image)(&self, digest);
  /* A stop flushes the caches. They are of use after a failure too. */
  self.error = NULL;
  if (self.box && run->has_caches) call(&self, "stop", json_object(), NULL);
  abx_box_close(self.box);
  abx_ctx_free(self.ctx);
  json_decref(self.description);
  abx__buf_free(&self.head);
  abx__buf_free(&self.rules);
  return rc;
}
