/* Runs the two checks that everything passes on its way out: risks, and the policy's on_export. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/changes/export_part.h"
#include "box/changes/workspace.h"
#include "box/parts/proxy.h"
#include "core/fs.h"
#include "core/text.h"
#include "policy/policy.h"
#include "workspace/risks/ignored.h"

enum { FILES_PER_ITERATION = 256, CANCEL_POLL_MS = 200 };

int abx__export_need_policy(const abx_box *box, abx__error *error) {
  if (box->policy) return 0;
  return abx__fail(error, ABX_EPOLICY,
                   "nothing leaves %s until its policy loads again (its work is kept): %s",
                   box->name, box->policy_error.text);
}

bool abx__export_folder_is_gone(const abx_box *box) {
  return access(abx__workspace_root(box), F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

int abx__export_need_folder(const abx_box *box, abx__error *error) {
  if (!abx__export_folder_is_gone(box)) return 0;
  return abx__fail(error, ABX_ENOENT,
                   "%s came from %s, which has moved or gone. Name its new place with -C DIR, or "
                   "take the changes as a patch: agentbox diff %s | git apply",
                   box->name, ABX__SHOWN(abx__workspace_root(box)), box->name);
}

json_t *abx__export_placeholders(abx_box *box) {
  json_t *placeholders = abx__box_placeholders(box);
  return placeholders ? json_deep_copy(placeholders) : json_object();
}

int abx__export_find_risks(const abx_box *box, abx__risk_rules rules, abx__listing *listing,
                           abx__job *job, abx__error *error) {
  const abx__folders *folders = &box->ctx->folders;
  const char *const own[] = {folders->config, folders->data, folders->cache, NULL};
  const char *root = rules.workspace ? rules.workspace : abx__workspace_root(box);
  char real[PATH_MAX];
  if (!root) return abx__fail(error, ABX_ENOENT, "%s has no workspace", box->name);
  if (!rules.workspace && abx__export_folder_is_gone(box)) {
    /* Names and content still show their risks. */
    ABX__TRY(abx__path(real, error, "%s/empty", box->folder));
    ABX__TRY(abx__make_folders(real, 0700, error));
  } else if (!realpath(root, real)) {
    return abx__fail_errno(error, "cannot find the workspace %s", ABX__SHOWN(root));
  }
  rules.workspace = real;
  rules.settings = &box->settings;
  rules.own = own;
  return abx__find_risks(&rules, listing, job, error);
}

/* ---- on_export ------------------------------------------------------------------------------- */

typedef struct judging {
  abx_op *op;
  abx__listing *listing;
  void (*done)(void *user, const abx__error *error);
  void *user;

  size_t index;
  bool old_name; /* a rename is judged twice: once more as the deletion of its old name */
  abx__judgement judgement;
  abx__task task;
  abx__timer *poll;
  abx__buf body;
  size_t wanted;
  bool reading, judged; /* a job is filling `body`; the verdict came meanwhile */
} judging;

static void finish_judging(judging *state, const abx__error *error) {
  abx__judge_end(&state->judgement);
  abx__task_cancel(&state->task);
  abx__timer_free(state->poll);
  abx__buf_free(&state->body);
  state->done(state->user, error);
  free(state);
}

static int take_verdict(judging *state, abx__error *error) {
  abx__file *file = &state->listing->files[state->index];
  const abx__verdict *verdict = &state->judgement.verdict;
  state->old_name = verdict->allowed && file->old_path && !state->old_name;
  state->index += !state->old_name;
  if (verdict->allowed) return 0;
  file->denied = strdup(*verdict->reason ? verdict->reason : "denied by on_export");
  return file->denied ? 0 : abx__fail_memory(error);
}

static void judge_more(void *user);

static void verdict_came(abx__judgement *judgement) {
  judging *state = ABX__OWNER(judgement, judging, judgement);
  abx__error error;
  state->judged = state->reading;
  if (state->reading) return;
  if (take_verdict(state, &error) < 0)
    finish_judging(state, &error);
  else
    judge_more(state);
}

static int read_body(abx__job *job, void *user, abx__error *error) {
  (void)job;
  judging *state = user;
  const abx__file *file = &state->listing->files[state->index];
  return abx__content_head(&file->after, state->wanted, &state->body, error);
}

static void body_was_read(void *user, const abx__error *error) {
  judging *state = user;
  state->reading = false;
  if (error)
    finish_judging(state, error);
  else if (state->judged)
    verdict_came(&state->judgement);
  else
    abx__judge_body(&state->judgement, state->body.data, state->body.len,
                    state->body.len == state->judgement.question.size);
}

static void need_body(abx__judgement *judgement, size_t max) {
  judging *state = ABX__OWNER(judgement, judging, judgement);
  if (state->reading) return;
  abx__buf_clear(&state->body);
  state->wanted = max;
  state->reading = true;
  abx__error error;
  abx__job_spec spec = {.work = read_body, .done = body_was_read, .user = state};
  if (abx__job_start(state->op->ctx, &spec, NULL, &error) < 0) finish_judging(state, &error);
}

static void judge_more(void *user) {
  judging *state = user;
  abx__error error;
  for (int checked = 0; state->index < state->listing->count; checked++) {
    const abx__file *file = &state->listing->files[state->index];
    if (!file->selected || file->outlook == ABX__EXPORTED) {
      state->index++;
      continue;
    }
    if (checked >= FILES_PER_ITERATION) {
      abx__defer(state->op->ctx, &state->task, judge_more, state);
      return;
    }
    bool gone = state->old_name || !file->after.mode;
    state->judgement =
        (abx__judgement){.question = {.hook = ABX__ON_EXPORT,
                                      .path = state->old_name ? file->old_path : file->path,
                                      .change = gone ? "deleted" : file->change,
                                      .size = gone ? 0 : file->after.size,
                                      .risks = file->risks},
                         .done = verdict_came,
                         .need_body = gone ? NULL : need_body};
    if (!abx__judge(state->op->box->policy, &state->judgement)) return;
    if (take_verdict(state, &error) < 0) {
      finish_judging(state, &error);
      return;
    }
  }
  finish_judging(state, NULL);
}

/* The operation's handler may be someone else's, so its cancellation is polled for. */
static void poll_cancelled(void *user) {
  judging *state = user;
  if (state->op->cancelled && !state->reading)
    finish_judging(state, &(abx__error){ABX_ECANCELED, "cancelled"});
  else
    abx__timer_start(state->poll, CANCEL_POLL_MS);
}

void abx__export_judge(abx_op *op, abx__listing *listing,
                       void (*done)(void *user, const abx__error *error), void *user) {
  if (!abx__policy_has_hook(op->box->policy, ABX__ON_EXPORT)) {
    done(user, NULL);
    return;
  }
  judging *state = malloc(sizeof *state);
  abx__timer *poll = state ? abx__timer_new(op->ctx, poll_cancelled, state) : NULL;
  if (!poll) {
    free(state);
    done(user, &(abx__error){ABX_ENOMEM, "out of memory"});
    return;
  }
  *state = (judging){.op = op, .listing = listing, .done = done, .user = user, .poll = poll};
  abx__timer_start(poll, CANCEL_POLL_MS);
  judge_more(state);
}

/* ---- Both, for another part ------------------------------------------------------------------ */

typedef struct checking {
  abx_op *op;
  const abx__change *changes;
  size_t count;
  json_t *accepted, *placeholders;
  abx__checked_cb done;
  void *user;
  abx__listing listing;
} checking;

static void finish_checking(void *user, const abx__error *error) {
  static const abx__error no_memory = {ABX_ENOMEM, "out of memory"};
  checking *state = user;
  json_t *held = error ? NULL : abx__report_held(&state->listing);
  abx__listing_free(&state->listing);
  state->done(state->user, held, error || held ? error : &no_memory);
  json_decref(held);
  json_decref(state->placeholders);
  free(state);
}

static int find_risks(abx__job *job, void *user, abx__error *error) {
  checking *state = user;
  ABX__TRY(abx__listing_make(state->changes, state->count, &state->listing, error));
  ABX__TRY(abx__export_accept(&state->listing, state->accepted, error));
  abx__store store;
  int rc = abx__store_open(&store, abx__workspace_store(state->op->box), error);
  if (rc == 0) rc = abx__flag_ignored(&store, NULL, NULL, &state->listing, error);
  if (rc == 0) rc = abx__flag_included(&store, &state->listing, error);
  abx__store_close(&store);
  ABX__TRY(rc);
  return abx__export_find_risks(
      state->op->box, (abx__risk_rules){.placeholders = state->placeholders, .only_history = true},
      &state->listing, job, error);
}

static void pass_report(void *user, uint32_t kind, json_t *value) {
  abx__op_report(((checking *)user)->op, kind, 0, value);
}

static void risks_found(void *user, const abx__error *error) {
  checking *state = user;
  if (error)
    finish_checking(state, error);
  else
    abx__export_judge(state->op, &state->listing, finish_checking, state);
}

int abx__export_check(abx_op *op, const abx__change *changes, size_t count, json_t *accepted,
                      abx__checked_cb done, void *user, abx__error *error) {
  ABX__TRY(abx__export_need_policy(op->box, error));
  checking *state = malloc(sizeof *state);
  if (!state) return abx__fail_memory(error);
  *state = (checking){op, changes, count, accepted, abx__export_placeholders(op->box), done, user};
  abx__job_spec spec = {find_risks, risks_found, pass_report, state};
  int rc =
      state->placeholders ? abx__job_start(op->ctx, &spec, NULL, error) : abx__fail_memory(error);
  if (rc < 0) {
    json_decref(state->placeholders);
    free(state);
  }
  return rc;
}
