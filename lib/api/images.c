/* Implements the methods of the image store: pull, import and images. */
#include "api/dispatch.h"
#include "box/parts/stored_images.h"
#include "core/text.h"
#include "image/oci/import.h"
#include "policy/load/load.h"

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

const abx__method abx__images_methods[] = {
    {"pull", "config:map! name:string!", ABX__NEEDS_NO_BOX, run_pull},
    {"import", "path:string! name:string", ABX__NEEDS_NO_BOX, run_import},
    {"images", "remove:string", ABX__NEEDS_NO_BOX, run_images},
    {NULL},
};
