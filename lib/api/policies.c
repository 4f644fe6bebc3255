/* Implements the methods that work on policies without a box: trust, approvals, check, explain and
 * others. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/dispatch.h"
#include "box/changes/dependencies.h"
#include "box/parts/rules.h"
#include "core/fs.h"
#include "policy/load/layer.h"
#include "policy/owner.h"
#include "policy/user/approvals.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"

static int change_trust(abx_op *op, const char *path, json_t **result, abx__error *error) {
  char file[PATH_MAX];
  struct stat status;
  bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
  ABX__TRY(abx__path(file, error, "%s%s", path, is_folder ? "/agentbox.lua" : ""));
  bool image = abx__json_bool(op->options, "image");
  if (abx__json_bool(op->options, "dry_run"))
    return abx__trust_compare(&op->ctx->folders, file, image, result, error);
  if (abx__json_bool(op->options, "revoke"))
    return abx__trust_revoke(&op->ctx->folders, file, result, error);
  return abx__trust_record(&op->ctx->folders, file, image, abx__json_string(op->options, "sha256"),
                           result, error);
}

static int trust_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  const char *given = abx__json_string(op->options, "path");
  char cwd[PATH_MAX] = "/";
  if ((!given || *given != '/') && !getcwd(cwd, sizeof cwd))
    return abx__fail_errno(error, "cannot find the current folder");
  char *path = abx__host_path(given ? given : ".", cwd, NULL);
  int rc = path ? change_trust(op, path, result, error) : abx__fail_memory(error);
  free(path);
  return rc;
}

static int check_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  abx__policy *policy;
  ABX__TRY(abx__policy_load(op->ctx, job, json_object_get(op->options, "config"), &policy, error));
  int rc = abx__policy_check(policy, op->options, result, error);
  abx__policy_free(policy);
  return rc;
}

static int explain_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  abx__policy *policy;
  ABX__TRY((abx__json_bool(op->options, "untrusted") ? abx__policy_preview : abx__policy_load)(
      op->ctx, job, json_object_get(op->options, "config"), &policy, error));
  *result = abx__policy_explain(policy);
  int rc = *result ? 0 : abx__fail_memory(error);
  if (rc == 0 && abx__json_bool(op->options, "dependencies")) {
    json_t *paths;
    rc =
        abx__dependencies_list(&op->ctx->folders, abx__policy_settings(policy), job, &paths, error);
    if (json_object_set_new(*result, "dependencies", paths) < 0) rc = abx__fail_memory(error);
  }
  abx__policy_free(policy);
  return rc;
}

static int profiles_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  *result = abx__profiles_list(&op->ctx->folders);
  return *result ? 0 : abx__fail_memory(error);
}

static void trust(abx_op *op) { abx__op_run_job(op, trust_work, NULL); }
static void check(abx_op *op) { abx__op_run_job(op, check_work, NULL); }
static void explain(abx_op *op) { abx__op_run_job(op, explain_work, NULL); }
static void profiles(abx_op *op) { abx__op_run_job(op, profiles_work, NULL); }

static int run_approvals(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  return abx__approvals_run(&op->ctx->folders, op->options, result, error);
}

static void approvals(abx_op *op) { abx__op_run_job(op, run_approvals, NULL); }

static int run_saved_rules(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *folder = abx__json_string(op->options, "folder");
  const char *forget = abx__json_string(op->options, "forget");
  if (forget)
    ABX__TRY(abx__saved_rules_forget(job, &op->ctx->folders, folder,
                                     abx__json_bool(op->options, "setup"), forget, error));
  return abx__saved_rules_list(&op->ctx->folders, folder, result, error);
}

static void saved_rules(abx_op *op) { abx__op_run_job(op, run_saved_rules, NULL); }

const abx__method abx__policy_methods[] = {
    {"save_rule", "folder:string! rule:string! deny:bool setup:bool read_only:bool",
     ABX__NEEDS_NO_BOX, abx__method_save_rule},
    {"saved_rules", "folder:string! forget:string setup:bool", ABX__NEEDS_NO_BOX, saved_rules},
    {"trust", "path:string revoke:bool sha256:string dry_run:bool image:bool", ABX__NEEDS_NO_BOX,
     trust},
    {"approvals", "folder:string! id:string approved:bool", ABX__NEEDS_NO_BOX, approvals},
    {"check", "config:map! url:string method:string requests:array", ABX__NEEDS_NO_BOX, check},
    {"explain", "config:map! untrusted:bool dependencies:bool", ABX__NEEDS_NO_BOX, explain},
    {"profiles", "", ABX__NEEDS_NO_BOX, profiles},
    {0},
};
