/* Loads the policy of a box that has been claimed, and opens its audit log and its parts. */
#include "policy/load/load.h"

#include <stdlib.h>

#include "box/control/control.h"
#include "box/life.h"
#include "core/text.h"

enum { AUDIT_VERSION = 1 };

typedef struct loading {
  abx_box *box;
  json_t *config;
  abx__policy *policy;
} loading;

static int load_policy(abx__job *job, void *user, abx__error *error) {
  loading *self = user;
  if (!self->config) return abx__fail(error, ABX_ENOENT, "the box never started");
  return abx__policy_load(self->box->ctx, job, self->config, &self->policy, error);
}

static void report_loading(void *user, uint32_t kind, json_t *value) {
  abx__box_emit(((loading *)user)->box, kind, 0, value);
}

static int check_same_workspace(const abx_box *box, const abx__settings *settings,
                                abx__error *error) {
  const char *was = box->settings.workspace.path, *is = settings->workspace.path;
  if ((box->fresh && box->origin != ABX__FORKED) || (was && is ? strcmp(was, is) == 0 : was == is))
    return 0;
  if (box->origin == ABX__FORKED)
    return abx__fail(error, ABX_EPOLICY,
                     "a fork's policy must have the workspace of its source, which is %s; name "
                     "that, or set the option inherit",
                     was ? ABX__SHOWN(was) : "none");
  return abx__fail(error, ABX_EEXIST, "the box '%s' was made %s%s; %s", box->name,
                   was ? "from the folder " : "with no workspace", was ? ABX__SHOWN(was) : "",
                   box->origin != ABX__OPENED ? "start it as it was, or choose another name"
                                              : "its policy now says otherwise");
}

/* Takes `policy`. */
static int use_policy(abx_box *box, abx__policy *policy, abx__error *error) {
  const abx__settings *settings = abx__policy_settings(policy);
  int rc = check_same_workspace(box, settings, error);
  if (rc < 0) {
    abx__policy_free(policy);
    return rc;
  }
  box->policy = policy;
  abx__settings_copy(&box->settings, settings);
  const char *project = box->options.folder;
  if (!project) project = settings->workspace.path;
  if (box->project || !project) return 0;
  box->project = realpath(project, NULL);
  return box->project ? 0 : abx__fail_errno(error, "cannot use the folder %s", ABX__SHOWN(project));
}

static void observe_audit(void *box, json_t *record) {
  abx__box_emit(box, ABX_EVENT_AUDIT, 0, record);
}

static int open_audit(abx_box *box, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/logs", box->ctx->folders.data));
  ABX__TRY(abx__make_folders(path, 0700, error));
  ABX__TRY(abx__record_log(box->ctx, box->record, path, error));
  ABX__TRY(
      abx__audit_open(path, box->options.audit, box->name, observe_audit, box, &box->audit, error));
  if (box->origin != ABX__OPENED)
    abx__audit_write(box->audit, "box",
                     json_pack("{ss si ss ss so* so*}", "event", "start", "version", AUDIT_VERSION,
                               "policy", abx__policy_hash(box->policy), "id", box->id, "folder",
                               box->project ? abx__json_text(box->project) : NULL, "asks_read_only",
                               abx__policy_asks_for_downloads(box->policy) ? json_true() : NULL));
  return 0;
}

static int open_parts(abx_box *box, abx__error *error) {
  if (!box->settings.document) {
    json_t *none = json_object();
    int rc = none ? abx__settings_read(&box->settings, none, error) : abx__fail_memory(error);
    json_decref(none);
    ABX__TRY(rc);
  }
  ABX__TRY(open_audit(box, error));
  ABX__EACH_PART(part, box) {
    if (part->open) ABX__TRY(part->open(box, error));
  }
  if (box->origin == ABX__OPENED) return 0;
  if (!box->life->control) ABX__TRY(abx__control_start(box, &box->life->control, error));
  abx__life_announce(box);
  return 0;
}

/* Work must stay within reach, so a stopped box opens even without its policy. */
static void on_loaded(void *user, const abx__error *failure) {
  loading *self = user;
  abx_box *box = self->box;
  abx__error error = failure ? *failure : (abx__error){0};
  int rc = failure ? error.code : use_policy(box, self->policy, &error);
  free(self);
  if (rc < 0 && box->origin == ABX__OPENED) box->policy_error = error;
  if (rc == 0 || box->origin == ABX__OPENED) rc = open_parts(box, &error);
  abx__box_step_done(box, rc < 0 ? &error : NULL);
}

void abx__load_begin(abx_box *box) {
  abx__error error;
  box->life->step.is_pending = true;
  if (!box->config) box->config = json_incref(json_object_get(box->record, "config"));
  loading *self = malloc(sizeof *self);
  if (self) *self = (loading){.box = box, .config = box->config};
  abx__job_spec spec = {load_policy, on_loaded, report_loading, self};
  if ((self ? abx__job_start(box->ctx, &spec, NULL, &error) : abx__fail_memory(&error)) < 0) {
    free(self);
    abx__box_step_done(box, &error);
  }
}
