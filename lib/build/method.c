/* Implements the method `build`. */
#include <stdlib.h>
#include <unistd.h>

#include "build/state.h"
#include "core/text.h"
#include "policy/load/load.h"

static int find_dockerfile(const char *context, char out[PATH_MAX], abx__error *error) {
  static const char *const names[] = {"Dockerfile", "dockerfile", "Containerfile"};
  for (size_t i = 0; i < ABX__COUNT(names); i++) {
    ABX__TRY(abx__path(out, error, "%s/%s", context, names[i]));
    if (access(out, F_OK) == 0) return 0;
  }
  return abx__fail(error, ABX_ENOENT, "%s has no Dockerfile; name one with -f",
                   ABX__SHOWN(context));
}

static int build_and_name(abx_op *op, abx__job *job, const abx__build_spec *spec, json_t **result,
                          abx__error *error) {
  const json_t *tags = json_object_get(op->options, "tags");
  abx__image_store store;
  abx__reference reference;
  json_t *image = NULL, *names = json_array();
  int rc = abx__images_open(op->ctx, job, &store, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(tags); i++) {
    rc = abx__reference_parse(abx__word_at(tags, i), &reference, error);
    if (rc == 0 && reference.digest[0])
      rc = abx__fail(error, ABX_EINVAL, "a tag cannot have a digest");
    if (rc == 0 && json_array_append_new(names, json_string(reference.name)) < 0)
      rc = abx__fail_memory(error);
  }
  if (rc == 0) rc = abx__build(op->ctx, &store, spec, &image, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++)
    rc = abx__images_name(&store, abx__word_at(names, i), image, error);
  if (rc == 0 &&
      !(*result = json_pack("{sO sO}", "id", json_object_get(image, "id"), "tags", names)))
    rc = abx__fail_memory(error);
  json_decref(names);
  json_decref(image);
  abx__images_close(&store);
  return rc;
}

static int build(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  char context[PATH_MAX], usual[PATH_MAX];
  const char *folder = abx__json_string(op->options, "context");
  abx__build_spec spec = {.config = json_object_get(op->options, "config"),
                          .context = context,
                          .dockerfile = abx__json_string(op->options, "dockerfile"),
                          .args = json_object_get(op->options, "args"),
                          .target = abx__json_string(op->options, "target"),
                          .no_cache = abx__json_bool(op->options, "no_cache"),
                          .show_output = !abx__json_bool(op->options, "quiet")};
  if (!realpath(folder, context))
    return abx__fail_errno(error, "cannot use the context %s", ABX__SHOWN(folder));
  if (!spec.dockerfile) {
    ABX__TRY(find_dockerfile(context, usual, error));
    spec.dockerfile = usual;
  }
  abx__policy *policy;
  ABX__TRY(abx__policy_load(op->ctx, job, spec.config, &policy, error));
  spec.policy = policy;
  int rc = build_and_name(op, job, &spec, result, error);
  abx__policy_free(policy);
  return rc;
}

static void run_build(abx_op *op) { abx__op_run_job(op, build, NULL); }

const abx__method abx__build_methods[] = {
    {"build",
     "config:map! context:string! dockerfile:string tags:list args:map target:string "
     "no_cache:bool quiet:bool",
     ABX__NEEDS_NO_BOX, run_build},
    {NULL},
};
