/* Makes, lists and removes a box's snapshots, each of which is the file snapshots/TAG in its
 * folder. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/changes/workspace.h"
#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/record.h"
#include "box/snapshot/fork.h"
#include "box/snapshot/resume.h"
#include "box/snapshot/snapshot_file.h"
#include "box/snapshot/state.h"
#include "core/text.h"
#include "core/tree.h"
#include "core/usage.h"

#define SECOND INT64_C(1000000000)

static int locate(const abx_box *box, const char *tag, char out[PATH_MAX], abx__error *error) {
  if (abx__name_check(tag, NULL) == 0)
    return abx__path(out, error, "%s/snapshots/%s", box->folder, tag);
  return abx__fail(error, ABX_EINVAL,
                   "'%s' cannot name a snapshot: use up to %d letters, digits, '.', '_' and '-', "
                   "starting with a letter or digit",
                   ABX__SHOWN(tag), ABX__MAX_NAME);
}

static int unreachable(const abx_box *box, const char *tag, abx__error *error) {
  if (errno != ENOENT) return abx__fail_errno(error, "cannot use the snapshot '%s'", tag);
  return abx__fail(error, ABX_ENOENT,
                   "the box '%s' has no snapshot '%s'; 'agentbox snapshots %s' lists them",
                   box->name, tag, box->name);
}

static int keep_set_with_memory(const char *state, abx__error *error) {
  char from[PATH_MAX], to[PATH_MAX];
  ABX__TRY(abx__path(from, error, "%s/" ABX__STATE_SET, state));
  ABX__TRY(abx__path(to, error, "%s/" ABX__STATE_RESUMED_SET, state));
  if (rename(from, to) == 0 || errno == ENOENT) return 0;
  return abx__fail_errno(error, "cannot be unpacked");
}

int abx__snapshot_open(const abx_box *box, abx__job *job, const char *tag, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(locate(box, tag, path, error));
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return unreachable(box, tag, error);
  int rc = abx__snapshot_unpack(job, fd, box->snapshots->state, error);
  close(fd);
  if (rc == 0) rc = abx__path(path, error, "%s/" ABX__LAYER_FILE, box->snapshots->state);
  if (rc == 0 && access(path, F_OK) != 0) rc = abx__fail(error, ABX_EPROTO, "holds no disk");
  if (rc == 0) rc = keep_set_with_memory(box->snapshots->state, error);
  if (rc == 0) return 0;
  return abx__fail(error, rc, "the snapshot '%s' %s. The box '%s' is as it was", tag, error->text,
                   box->name);
}

/* ---- Listing ---- */

/* One that cannot be read is listed too, so that it can be removed. `order` is not for callers. */
static json_t *describe(const char *path, const char *tag) {
  abx__snapshot_header header = {0};
  struct stat status = {0};
  abx__error why;
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int rc = fd < 0 || fstat(fd, &status) < 0 ? abx__fail_errno(&why, "cannot be read")
                                            : abx__snapshot_read_header(fd, &header, &why);
  abx__close(&fd);
  json_int_t when = rc < 0 ? status.st_mtim.tv_sec * SECOND : (json_int_t)header.created_ns;
  if (rc < 0) abx__fail(&why, rc, "it %s", why.text);
  return json_pack("{ss sI sI sb so* sI}", "tag", tag, "created", when / SECOND, "size",
                   (json_int_t)status.st_size, "memory", rc == 0 && header.has_memory, "error",
                   rc < 0 ? abx__json_text(why.text) : NULL, "order", when);
}

static int insert_in_order(json_t *list, json_t *entry) {
  size_t at = json_array_size(list);
  int64_t order = abx__json_int(entry, "order", 0);
  while (at > 0 && abx__json_int(json_array_get(list, at - 1), "order", 0) > order) at--;
  return json_array_insert_new(list, at, entry);
}

static int list_all(const abx_box *box, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/snapshots", box->folder));
  if (!(*out = json_array())) return abx__fail_memory(error);
  DIR *folder = opendir(path);
  if (!folder) return errno == ENOENT ? 0 : abx__fail_errno(error, "cannot list the snapshots");
  int failed = 0;
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (locate(box, entry->d_name, path, NULL) == 0)
      failed |= insert_in_order(*out, describe(path, entry->d_name));
  closedir(folder);
  for (size_t i = 0; i < json_array_size(*out); i++)
    json_object_del(json_array_get(*out, i), "order");
  return failed ? abx__fail_memory(error) : 0;
}

static int remove_and_list(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char path[PATH_MAX];
  const char *tag = abx__json_string(op->options, "remove");
  if (tag) ABX__TRY(locate(op->box, tag, path, error));
  if (tag && unlink(path) < 0) return unreachable(op->box, tag, error);
  return list_all(op->box, result, error);
}

static void run_snapshots(abx_op *op) { abx__op_run_job(op, remove_and_list, NULL); }

/* ---- Making one ---- */

static int number_next(abx_op *op, abx__error *error) {
  json_t *list = NULL;
  long long last = 0;
  int rc = list_all(op->box, &list, error);
  for (size_t i = 0; i < json_array_size(list); i++) {
    char *end;
    long long number = strtoll(abx__json_string(json_array_get(list, i), "tag"), &end, 10);
    if (!*end && number > last && number < INT64_MAX) last = number;
  }
  json_decref(list);
  if (rc < 0) return rc;
  return json_object_set_new(op->options, "tag", json_sprintf("%lld", last + 1)) < 0
             ? abx__fail_memory(error)
             : 0;
}

static int choose_tag(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job, (void)result;
  char path[PATH_MAX];
  if (!abx__json_string(op->options, "tag")) ABX__TRY(number_next(op, error));
  const char *tag = abx__json_string(op->options, "tag");
  ABX__TRY(locate(op->box, tag, path, error));
  if (access(path, F_OK) != 0 || abx__json_bool(op->options, "replace")) return 0;
  return abx__fail(error, ABX_EEXIST,
                   "the box '%s' has a snapshot '%s' already; choose another tag, or replace it",
                   op->box->name, tag);
}

static int draft_path(const abx_op *op, char out[PATH_MAX], abx__error *error) {
  return abx__path(out, error, "%s/snapshot", op->box->snapshots->staging.folder);
}

static int pack(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *state = op->box->snapshots->state;
  char path[PATH_MAX];
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  ABX__TRY(abx__path(path, error, "%s/" ABX__STATE_RESUME "/vm", state));
  abx__snapshot_header header = {(uint64_t)(now.tv_sec * SECOND + now.tv_nsec),
                                 access(path, F_OK) == 0};
  const abx__changeset *set = op->box->snapshots->set;
  ABX__TRY(abx__path(path, error, "%s/" ABX__STATE_SET, state));
  if (set) ABX__TRY(abx__write_file(path, set->id, strlen(set->id), false, error));
  ABX__TRY(draft_path(op, path, error));
  ABX__TRY(abx__snapshot_pack(job, state, &header, path, error));
  *result = describe(path, abx__json_string(op->options, "tag"));
  json_object_del(*result, "order");
  return 0;
}

/* On the loop, where the box cannot be removed meanwhile and its name given to another. */
static int publish(const abx_op *op, abx__error *error) {
  const abx_box *box = op->box;
  char draft[PATH_MAX], path[PATH_MAX];
  if (box->removed) return abx__fail(error, ABX_ENOENT, "the box was removed meanwhile");
  ABX__TRY(draft_path(op, draft, error));
  ABX__TRY(abx__path(path, error, "%s/snapshots", box->folder));
  ABX__TRY(abx__make_folders(path, 0700, error));
  ABX__TRY(locate(box, abx__json_string(op->options, "tag"), path, error));
  return rename(draft, path) == 0 ? 0 : abx__fail_errno(error, "cannot store the snapshot");
}

static int sync_name(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char path[PATH_MAX];
  *result = op->state;
  ABX__TRY(abx__path(path, error, "%s/snapshots", op->box->folder));
  return abx__sync_path(path, error);
}

static void on_packed(abx_op *op, json_t *result, const abx__error *failure) {
  abx__error error;
  if (failure || publish(op, &error) < 0) {
    abx__state_op_end(op, result, failure ? failure : &error);
    return;
  }
  abx__audit_write(
      op->box->audit, "box",
      json_pack("{ss sO sO*}", "event", "snapshot", "tag", json_object_get(op->options, "tag"),
                "memory", json_object_get(result, "memory")));
  op->state = result;
  abx__op_run_job(op, sync_name, abx__state_op_end);
}

static void on_saved(abx_op *op, const abx__error *error) {
  if (error)
    abx__state_op_end(op, NULL, error);
  else
    abx__op_run_job(op, pack, on_packed);
}

static void on_frozen(void *user, abx__changeset *set, const abx__error *error) {
  abx_op *op = user;
  op->box->snapshots->set = error ? NULL : set;
  abx__state_save(op, on_saved);
}

/* A restore needs to know which changes the snapshot has. A box that was restored and has not
 * started knows them already. A snapshot is made all the same if there are too many. */
static void on_tag_chosen(abx_op *op, json_t *result, const abx__error *error) {
  abx_box *box = op->box;
  if (error) {
    abx__state_op_end(op, result, error);
    return;
  }
  if (abx__box_is_up(box)) abx__state_op_freeze(box, true);
  if (abx__resume_is_pending(box) ||
      abx__workspace_freeze(box, op, NULL, on_frozen, op, &(abx__error){0}) < 0)
    abx__state_save(op, on_saved);
}

static void begin_snapshot(abx_op *op) { abx__op_run_job(op, choose_tag, on_tag_chosen); }
static void run_snapshot(abx_op *op) { abx__state_op_begin(op, begin_snapshot); }

/* ---- The part. It comes last, so that all is in place when a resumed guest's commands go on. ----
 */

static int open_part(abx_box *box, abx__error *error) {
  box->snapshots = calloc(1, sizeof *box->snapshots);
  if (!box->snapshots || !(box->snapshots->live_rules = json_array()))
    return abx__fail_memory(error);
  return abx__fork_inherit_rules(box, error);
}

static void on_disconnected(void *box, const abx__error *error) {
  if (!error) abx__state_op_freeze(box, false);
  abx__box_step_done(box, error);
}

static void attach(abx_box *box) {
  abx__error error;
  abx__rpc_spec spec = {.service = "disconnect", .done = on_disconnected, .user = box};
  if (!box->resumed)
    abx__box_step_done(box, NULL);
  else if (abx__rpc_start(box->link, &spec, NULL, &error) < 0)
    abx__box_step_done(box, &error);
}

static void detach(abx_box *box) { box->snapshots->frozen = false; }

static void close_part(abx_box *box) {
  if (box->snapshots) json_decref(box->snapshots->live_rules);
  free(box->snapshots);
  box->snapshots = NULL;
}

static int stop_at_first(void *user, const char *path, const char *name, abx__error *error) {
  (void)user, (void)path, (void)name, (void)error;
  return ABX_EEXIST;
}

static bool has_snapshots(const abx_box *box) {
  return abx__each_entry(box->folder, "snapshots", stop_at_first, NULL, NULL) < 0;
}

const abx__method abx__snapshots_methods[] = {
    {"snapshot", "tag:string replace:bool", ABX__NEEDS_PARTS, run_snapshot},
    {"snapshots", "remove:string", ABX__NEEDS_PARTS, run_snapshots},
    {"restore", "tag:string! force:bool", ABX__NEEDS_PARTS, abx__method_restore},
    /* The source's half of abx_box_fork(). */
    {"fork_out", "staging:string! snapshot:string name:string", ABX__NEEDS_PARTS,
     abx__method_fork_out, .is_internal = true},
    {0},
};

const abx__part abx__snapshots_part = {.open = open_part,
                                       .close = close_part,
                                       .purposes = ABX__FOR_COMMANDS,
                                       .prepare = abx__resume_decide,
                                       .attach = attach,
                                       .detach = detach,
                                       .is_worth_keeping = has_snapshots};
