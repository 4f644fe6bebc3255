/* Implements the workspace part, which makes the disk before the first VM, and freezes a last
 * change set as each VM stops. */
#include <stdlib.h>
#include <unistd.h>

#include "box/changes/export.h"
#include "box/changes/workspace_part.h"
#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/snapshot/resume.h"
#include "core/text.h"
#include "os/sparse.h"
#include "wire/root.h"
#include "workspace/apply/journal.h"
#include "workspace/copy_in/copy_in.h"
#include "workspace/git/libgit.h"
#include "workspace/sets/checkpoint.h"
#include "workspace/sets/leftovers.h"

const char *abx__workspace_root(const abx_box *box) {
  return box->workspace ? box->workspace->root : NULL;
}

const char *abx__workspace_store(const abx_box *box) {
  return box->workspace ? box->workspace->store : NULL;
}

int abx__workspace_layer_disk(const abx_box *box) {
  return box->workspace && box->workspace->dependencies ? box->workspace->disk : -1;
}

static void adopt(struct abx__workspace_state *part, const json_t *facts) {
  part->read_only = abx__json_bool(facts, "read_only");
  part->copied_at = abx__json_int(facts, "copied_at", 0);
  part->owner = (uint32_t)abx__json_int(facts, "uid", 0);
  json_decref(part->dependencies);
  part->dependencies = json_incref(json_object_get(facts, "dependencies"));
  part->copied = true;
}

int abx__workspace_reload(abx_box *box, abx__error *error) {
  json_t *facts;
  if (!box->workspace || !box->workspace->copied) return 0;
  ABX__TRY(abx__store_load_facts(box->workspace->store, &facts, error));
  adopt(box->workspace, facts);
  json_decref(facts);
  return 0;
}

static int open_part(abx_box *box, abx__error *error) {
  char store[PATH_MAX], real[PATH_MAX];
  json_t *facts = NULL;
  const char *root = box->settings.workspace.path;
  ABX__TRY(abx__path(store, error, "%s/workspace", box->folder));
  if (access(store, F_OK) == 0) {
    ABX__TRY(abx__store_load_facts(store, &facts, error));
    root = abx__json_string(facts, "root");
  } else if (root && realpath(root, real)) {
    root = real;
  }
  struct abx__workspace_state *part = root ? box->workspace = calloc(1, sizeof *part) : NULL;
  if (part) *part = (struct abx__workspace_state){strdup(root), strdup(store), .disk = -1};
  if (part)
    part->asker =
        (abx__asker){&box->ctx->folders, part->root, .waits = box->options.await_approval};
  if (part && facts) adopt(part, facts);
  bool whole = !root || (part && part->root && part->store);
  json_decref(facts);
  return whole ? 0 : abx__fail_memory(error);
}

static bool lies_within(const char *path, const char *folder) {
  char real[PATH_MAX];
  return folder && realpath(folder, real) && abx__path_within(path, real);
}

int abx__workspace_check_root(const abx_box *box, const char *root, abx__error *error) {
  char home[PATH_MAX];
  const abx__folders *folders = &box->ctx->folders;
  if (lies_within(root, folders->data) || lies_within(root, folders->config) ||
      lies_within(root, folders->cache))
    return abx__fail(error, ABX_EPOLICY, "%s is part of agentbox's own state, which no box gets",
                     ABX__SHOWN(root));
  bool holds_home =
      folders->user_home && realpath(folders->user_home, home) && abx__path_within(home, root);
  if ((!holds_home && strcmp(root, "/") != 0) || box->options.allow_broad_workspace) return 0;
  return abx__fail(error, ABX_EPOLICY,
                   "the workspace %s would give the box all of your home folder. Start in a "
                   "project, use --no-workspace, or confirm with --allow-broad-workspace",
                   ABX__SHOWN(root));
}

static int copy_in(abx_box *box, abx__job *job, abx__error *error) {
  struct abx__workspace_state *part = box->workspace;
  ABX__TRY(abx__workspace_check_root(box, part->root, error));
  ABX__TRY(abx__journal_settle(job, box->ctx->folders.data, part->root, error));
  abx__copy_spec spec = {.job = job,
                         .folders = &box->ctx->folders,
                         .root = part->root,
                         .store = part->store,
                         .settings = &box->settings.workspace,
                         .disk_size = box->settings.disk,
                         .uid = box->plan.uid,
                         .gid = box->plan.gid,
                         .asker = &part->asker,
                         .told = part->told};
  ABX__TRY(abx__remove_tree(part->store, error));
  ABX__TRY(abx__copy_in(&spec, error));
  json_t *facts;
  ABX__TRY(abx__store_load_facts(part->store, &facts, error));
  adopt(part, facts);
  json_decref(facts);
  return 0;
}

/* A resumed box keeps its files, so today's policy must fit them. */
static int check_resumed(abx_box *box, abx__job *job, abx__error *error) {
  const struct abx__workspace_state *part = box->workspace;
  const char *path = box->settings.workspace.path;
  char real[PATH_MAX];
  if (path && realpath(path, real) && strcmp(real, part->root) != 0)
    return abx__fail(error, ABX_EPOLICY,
                     "the box '%s' holds a copy of %s, not of %s; use a new box", box->name,
                     ABX__SHOWN(part->root), ABX__SHOWN(real));
  if (box->settings.workspace.read_only)
    return abx__fail(error, ABX_EPOLICY,
                     "the box '%s' has a writable workspace, which cannot become read-only; use a "
                     "new box",
                     box->name);
  json_t *facts;
  ABX__TRY(abx__store_load_facts(part->store, &facts, error));
  json_t *exclude = abx__strings_to_json(box->settings.workspace.exclude);
  if (json_array_size(exclude) && !json_equal(exclude, json_object_get(facts, "exclude")))
    abx__job_notice(
        job, "workspace",
        "warning: workspace.exclude has changed, but what was copied into '%s' is still "
        "there   only a new box is without it",
        box->name);
  json_decref(exclude);
  json_decref(facts);
  return 0;
}

/* For repositories that the guest makes. Those that were copied have their own. */
static int add_identity(abx__plan *plan, abx__error *error) {
  static const char *const keys[] = {"user.name", "user.email", "init.defaultbranch"};
  git_config *live = NULL, *config = NULL;
  ABX__TRY(abx__git_start(error));
  int rc = 0;
  if (git_config_open_default(&live) == 0) git_config_snapshot(&config, live);
  for (size_t i = 0; config && rc == 0 && i < ABX__COUNT(keys); i++) {
    const char *value;
    if (git_config_get_string(&value, config, keys[i]) == 0 &&
        json_array_append_new(plan->git_config, json_pack("[so]", keys[i], abx__json_text(value))))
      rc = abx__fail_memory(error);
  }
  git_config_free(config);
  git_config_free(live);
  return rc;
}

/* A rescue VM mounts the layer only to look for leftovers, and does without if it is damaged. */
static int find_layer(abx_box *box) {
  char path[PATH_MAX];
  if (box->purpose != ABX__FOR_RESCUE) return abx__box_layer_disk(box, NULL);
  bool wanted = !abx__store_is_current(box->workspace->store) && !abx__resume_is_pending(box) &&
                abx__path(path, NULL, "%s/" ABX__LAYER_FILE, box->folder) == 0 &&
                access(path, R_OK | W_OK) == 0;
  return wanted ? abx__plan_disk(&box->plan, path, false, NULL, NULL) : -1;
}

static int scratch_disk(char out[PATH_MAX], const abx_box *box, abx__error *error) {
  return abx__path(out, error, "%s/rescue.img", box->folder);
}

/* Mounting a disk writes to it, which a guest's saved memory would not survive. */
static int choose_disk(const abx_box *box, char out[PATH_MAX], abx__error *error) {
  char own[PATH_MAX];
  ABX__TRY(abx__path(own, error, "%s/disk", box->workspace->store));
  ABX__TRY(scratch_disk(out, box, error));
  unlink(out); /* left by a crash */
  if (box->purpose == ABX__FOR_RESCUE && abx__resume_is_pending(box))
    return abx__copy_sparse(own, out, error);
  return abx__path(out, error, "%s", own);
}

static bool follows_setup(const abx_box *box) {
  return box->settings.has_setup && box->purpose != ABX__FOR_SETUP && box->fresh && !box->has_run &&
         box->origin != ABX__FORKED;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  struct abx__workspace_state *part = box->workspace;
  const char *at = box->settings.workspace.at;
  char disk[PATH_MAX];
  if (!part || (box->purpose == ABX__FOR_RESCUE ? !part->copied : !at)) return 0;
  if (box->purpose != ABX__FOR_RESCUE) {
    /* A read-only copy holds no work, so each start gets a fresh one, unless the guest has
     * the old one mounted. */
    bool stays = box->resume && part->read_only && box->settings.workspace.read_only;
    if (!stays)
      ABX__TRY((part->copied && !part->read_only ? check_resumed : copy_in)(box, job, error));
    part->asker.waits = false; /* whoever started the box stops listening once it runs */
    ABX__TRY(add_identity(&box->plan, error));
    if (follows_setup(box)) ABX__TRY(abx__leftovers_start_now(part->store, error));
  }
  if (!at) at = ABX__SHORT_WORKSPACE;
  free(box->plan.cwd);
  if (!(box->plan.cwd = strdup(at))) return abx__fail_memory(error);
  ABX__TRY(choose_disk(box, disk, error));
  int index = abx__plan_disk(&box->plan, disk, part->read_only, at, error);
  if (index >= 0) part->disk = index;
  part->quiet = box->purpose == ABX__FOR_RESCUE;
  part->layer = find_layer(box);
  part->looked_outside = false;
  return index < 0 ? index : abx__path(part->at, error, "%s", at);
}

static void step_done(void *box, const abx__error *error) { abx__box_step_done(box, error); }

static void take_step(abx_box *box, int (*work)(abx__job *job, abx__transfer *guest, void *user,
                                                abx__error *error)) {
  abx__error error;
  abx__workspace_task spec = {work, step_done, box, .in_step = true};
  if (abx__workspace_enqueue(box, NULL, &spec, &error) < 0) abx__box_step_done(box, &error);
}

static int hand_over(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  (void)job;
  abx_box *box = user;
  struct abx__workspace_state *part = box->workspace;
  if (!guest) return abx__fail(error, ABX_EGUEST, "the guest has gone");
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_OWNER);
  abx__buf_u32(record, part->owner);
  abx__buf_u32(record, box->plan.uid);
  abx__buf_u32(record, box->plan.gid);
  abx__transfer_end(guest);
  ABX__TRY(abx__transfer_receive(guest, &(abx__cur){0}, error));
  json_t *facts;
  ABX__TRY(abx__store_load_facts(part->store, &facts, error));
  int rc = json_object_set_new(facts, "uid", json_integer(part->owner = box->plan.uid))
               ? abx__fail_memory(error)
               : abx__store_save_facts(part->store, facts, true, error);
  json_decref(facts);
  return rc;
}

static bool may_change(const abx_box *box) {
  return box->workspace && box->workspace->disk >= 0 && !box->workspace->read_only &&
         box->purpose != ABX__FOR_RESCUE;
}

static void open_for_commands(abx_box *box) {
  const char *store = box->workspace->store;
  abx__error error;
  if (abx__checkpoint_set_in_use(store, box->purpose != ABX__FOR_RESCUE, &error) < 0 ||
      (box->purpose != ABX__FOR_RESCUE && abx__store_set_current(store, false, &error) < 0))
    abx__box_step_done(box, &error);
  else if (box->purpose != ABX__FOR_RESCUE && box->workspace->owner != box->plan.uid)
    take_step(box, hand_over);
  else
    abx__box_step_done(box, NULL);
}

/* A full disk must not keep the user from the box, so what cannot be repaired becomes a risk. */
static int check_disk(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  abx_box *box = user;
  if (!guest) return abx__fail(error, ABX_EGUEST, "the guest has gone");
  abx__export_catch_up(box, job, &(abx__error){0});
  json_t *damaged = json_array();
  abx__freeze_spec spec = {.job = job,
                           .store = box->workspace->store,
                           .guest = guest,
                           .limits = box->settings.workspace.limits};
  int rc = damaged ? abx__checkpoint_check(&spec, damaged, error) : abx__fail_memory(error);
  box->workspace->has_damage =
      json_array_size(damaged) && abx__export_mark_damaged(box, damaged, NULL) == 0;
  json_decref(damaged);
  return rc;
}

static void disk_checked(void *user, const abx__error *error) {
  abx_box *box = user;
  if (error && box->workspace->has_damage)
    abx__box_notice(box, "workspace",
                    "files that a crash damaged cannot be put back, so export holds them: %s",
                    error->text);
  if (error && !box->workspace->has_damage)
    abx__box_step_done(box, error);
  else
    open_for_commands(box);
}

static void attach(abx_box *box) {
  struct abx__workspace_state *part = box->workspace;
  abx__error error;
  abx__workspace_task check = {check_disk, disk_checked, box, .in_step = true};
  if (!part || part->disk < 0 || part->read_only)
    abx__box_step_done(box, NULL);
  else if (box->resumed || !abx__checkpoint_needs_check(part->store))
    open_for_commands(box);
  else if (abx__workspace_enqueue(box, NULL, &check, &error) < 0)
    abx__box_step_done(box, &error);
}

static int freeze_last(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  abx_box *box = user;
  abx__changeset *set;
  if (!guest) return abx__fail(error, ABX_EGUEST, "the guest has gone");
  int rc = abx__workspace_freeze_now(box, job, guest, NULL, &set, error);
  if (rc == 0) abx__changeset_free(set);
  if (rc == 0 || rc == ABX_ELIMIT) abx__checkpoint_set_in_use(box->workspace->store, false, NULL);
  return rc;
}

static int look_outside(abx__job *job, abx__transfer *guest, void *box, abx__error *error) {
  (void)job;
  return abx__workspace_look_outside(box, guest, error);
}

static void stopping(abx_box *box) {
  if (box->workspace) box->workspace->quiet = true;
  if (may_change(box))
    take_step(box, freeze_last);
  else if (box->workspace && box->workspace->disk >= 0 && box->purpose != ABX__FOR_RESCUE)
    take_step(box, look_outside);
  else
    abx__box_step_done(box, NULL);
}

static void detach(abx_box *box) {
  char scratch[PATH_MAX];
  if (box->purpose == ABX__FOR_RESCUE && scratch_disk(scratch, box, NULL) == 0) unlink(scratch);
  if (box->workspace) box->workspace->disk = -1;
}

static void close_part(abx_box *box) {
  struct abx__workspace_state *part = box->workspace;
  if (!part) return;
  abx__task_cancel(&part->next);
  abx__asker_free(&part->asker);
  char **old_roots = (char **)(void *)part->old_roots.data;
  for (size_t i = 0; i < part->old_roots.len / sizeof *old_roots; i++) free(old_roots[i]);
  abx__buf_free(&part->old_roots);
  json_decref(part->dependencies);
  free(part->root);
  free(part->store);
  free(part);
  box->workspace = NULL;
}

static int list_leftovers(const abx_box *box, json_t *list) {
  if (!abx__workspace_store(box)) return 0;
  json_t *leftovers = abx__leftovers_load(box->workspace->store);
  int rc = json_array_extend(list, leftovers);
  json_decref(leftovers);
  return rc;
}

const abx__method abx__workspace_methods[] = {
    {"refresh", "", ABX__NEEDS_PARTS, abx__workspace_refresh},
    {"set_folder", "folder:string!", ABX__NEEDS_PARTS, abx__workspace_set_folder},
    /* It is done once the guest is up. */
    {"workspace_guest", "", ABX__NEEDS_NOTHING, abx__workspace_await_guest, .is_internal = true},
    {0},
};

const abx__part abx__workspace_part = {.open = open_part,
                                       .close = close_part,
                                       .purposes = ABX__FOR_ANY,
                                       .prepare = prepare,
                                       .attach = attach,
                                       .stopping = stopping,
                                       .detach = detach,
                                       .check_saved = abx__workspace_check_saved,
                                       .list_leftovers = list_leftovers};
