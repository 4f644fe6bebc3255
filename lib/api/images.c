/* The methods of the image store: pull, import and images. */
#include "api/images.h"

#include "core/text.h"
#include "image/oci/import.h"
#include "policy/load/load.h"
#include "policy/policy.h"

int abx__images_obtain(const abx_ctx *ctx, abx__image_store *store, const abx__policy *policy,
                       const char *name, bool refresh, json_t **image, abx__error *error) {
  int rc = refresh ? ABX_ENOENT : abx__images_find(store, name, image, error);
  if (rc != ABX_ENOENT || (!refresh && abx__digest_hex(name))) return rc;
  const json_t *settings = abx__policy_settings(policy);
  if (abx__json_bool(settings, "offline"))
    return abx__fail(error, ABX_ENOENT,
                     "the image '%s' is not here and the policy is offline; pull it first",
                     ABX__SHOWN(name));
  abx__pull_options options = {
      .ca = json_object_get(settings, "ca"),
      .proxy = json_is_false(json_object_get(settings, "proxy")) ? "" : abx__policy_proxy(policy),
      .user_home = ctx->folders.user_home,
  };
  return abx__image_pull(store, name, &options, image, error);
}

static int summarize(const char *name, const json_t *image, json_t **result, abx__error *error) {
  abx__reference reference;
  ABX__TRY(abx__reference_parse(name, &reference, error));
  *result = json_pack("{ss sO}", "name", reference.name, "id", json_object_get(image, "id"));
  return *result ? 0 : abx__fail_memory(error);
}

static int pull(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *name = abx__json_string(op->options, "name");
  abx__policy *policy;
  abx__image_store store;
  json_t *image = NULL;
  ABX__TRY(abx__policy_load(op->ctx, job, json_object_get(op->options, "config"), &policy, error));
  int rc = abx__images_open(op->ctx, job, &store, error);
  if (rc == 0) rc = abx__images_obtain(op->ctx, &store, policy, name, true, &image, error);
  if (rc == 0) rc = summarize(name, image, result, error);
  json_decref(image);
  abx__images_close(&store);
  abx__policy_free(policy);
  return rc;
}

/* A layout often gives only a tag, or nothing, so the file's name fills in. */
static void name_after_file(const char *path, const char *tag, char out[512]) {
  size_t end = strlen(path), len = 0;
  while (end && path[end - 1] == '/') end--;
  size_t start = end;
  while (start && path[start - 1] != '/') start--;
  for (size_t at = start; at < end && path[at] != '.' && len < 128; at++) {
    char letter = (char)(path[at] >= 'A' && path[at] <= 'Z' ? path[at] + 32 : path[at]);
    bool plain = (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9');
    if (plain || (len && out[len - 1] != '-')) out[len++] = (char)(plain ? letter : '-');
  }
  if (len && out[len - 1] == '-') len--;
  snprintf(out + len, 512 - len, "%s%s%s", len ? "" : "imported", tag[0] ? ":" : "", tag);
}

static int import(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *path = abx__json_string(op->options, "path");
  const char *name = abx__json_string(op->options, "name");
  char own_name[256], made_name[512];
  abx__reference reference;
  abx__image_store store;
  json_t *image = NULL;
  if (name) ABX__TRY(abx__reference_parse(name, &reference, error));
  int rc = abx__images_open(op->ctx, job, &store, error);
  if (rc == 0) rc = abx__image_import(&store, path, own_name, &image, error);
  if (rc == 0 && !name) {
    name_after_file(path, own_name, made_name);
    name = strpbrk(own_name, ":/") ? own_name : made_name;
  }
  if (rc == 0) rc = abx__images_name(&store, name, image, error);
  if (rc == 0) rc = summarize(name, image, result, error);
  json_decref(image);
  abx__images_close(&store);
  return rc;
}

static int list(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *unwanted = abx__json_string(op->options, "remove");
  abx__image_store store;
  int rc = abx__images_open(op->ctx, job, &store, error);
  if (rc == 0 && unwanted) rc = abx__images_name(&store, unwanted, NULL, error);
  if (rc == 0) rc = abx__images_list(&store, result, error);
  abx__images_close(&store);
  return rc;
}

static void run_pull(abx_op *op) { abx__op_run_job(op, pull, NULL); }
static void run_import(abx_op *op) { abx__op_run_job(op, import, NULL); }
static void run_images(abx_op *op) { abx__op_run_job(op, list, NULL); }

static const abx__method methods[] = {
    {"pull", "config:map! name:string!", ABX__NEEDS_NO_BOX, run_pull},
    {"import", "path:string! name:string", ABX__NEEDS_NO_BOX, run_import},
    {"images", "remove:string", ABX__NEEDS_NO_BOX, run_images},
    {NULL},
};

const abx__part abx__images_part = {.methods = methods};
