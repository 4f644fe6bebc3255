/* Saves and loads what a captured guest needs in order to resume. */
#include "box/snapshot/resume.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/parts/parts.h"
#include "box/snapshot/state.h"
#include "core/hash.h"
#include "core/text.h"
#include "core/tree.h"
#include "os/sparse.h"

/* Takes `value`. */
static json_t *digest_of(json_t *value) {
  abx__buf text = {0};
  char hex[ABX__HASH_HEX_SIZE];
  if (value) abx__json_dump(&text, value, true);
  abx__hash_hex(text.data, text.len, hex);
  bool bad = text.bad || !value;
  abx__buf_free(&text);
  json_decref(value);
  return bad ? NULL : json_string(hex);
}

static json_t *describe_disks(const abx__plan *plan) {
  json_t *disks = json_array();
  for (size_t i = 0; i < plan->disk_count; i++) {
    struct stat status = {0};
    stat(plan->disks[i].path, &status);
    json_array_append_new(disks,
                          json_pack("[Ib]", (json_int_t)status.st_size, plan->disks[i].read_only));
  }
  return disks;
}

/* The text of a login's files changes with its tokens' dates, which the guest can do without. It
 * can also do without news in an agent's settings, which that has read already. */
static json_t *describe_files(const abx_box *box) {
  json_t *paths = json_array(),
         *files = json_copy(json_object_get(box->settings.document, "files"));
  for (size_t i = 0; i < box->settings.agent_files.count; i++)
    json_object_del(files, box->settings.agent_files.items[i]);
  for (size_t i = 0; i < json_array_size(box->plan.files); i++)
    json_array_append(paths, json_object_get(json_array_get(box->plan.files, i), "path"));
  return json_pack("[o?o]", files, paths);
}

static json_t *digest_setting(const abx_box *box, const char *key) {
  return digest_of(json_pack("[O?]", json_object_get(box->settings.document, key)));
}

static bool is_as_captured(const abx_box *box, const char *key) {
  json_t *now = digest_setting(box, key);
  bool same = json_equal(now, json_object_get(json_object_get(box->resume->facts, "layout"), key));
  json_decref(now);
  return same;
}

json_t *abx__resume_layout(const abx_box *box) {
  static const char *const keys[] = {"cpus",  "memory", "image",     "user",   "mounts",
                                     "tools", "docker", "untrusted", "volumes"};
  json_t *layout = json_object();
  abx__cur steps = abx__root_layout(box);
  int failed = 0;
  for (size_t i = 0; i < ABX__COUNT(keys); i++)
    failed |= json_object_set_new(layout, keys[i], digest_setting(box, keys[i]));
  failed |= json_object_set_new(layout, "files", digest_of(describe_files(box)));
  failed |= json_object_set_new(layout, "volumes or workspace",
                                digest_of(json_pack("[oo]", describe_disks(&box->plan),
                                                    abx__json_bytes(steps.at, steps.left))));
  /* An offline guest has no use for the roots that it trusts. */
  if (box->plan.ca_pem)
    failed |=
        json_object_set_new(layout, "offline or ca", digest_of(abx__json_text(box->plan.ca_pem)));
  if (!failed) return layout;
  json_decref(layout);
  return NULL;
}

int abx__resume_take_volume(const abx_box *box, const char *at, const char *path,
                            abx__error *error) {
  char saved[PATH_MAX];
  int64_t disk = abx__json_int(json_object_get(box->resume->facts, "volumes"), at, -1);
  /* Under another policy, the same path may be for a volume that must not show this one. */
  if (disk < 0 || !is_as_captured(box, "volumes") || !is_as_captured(box, "untrusted")) return 0;
  ABX__TRY(abx__path(saved, error, "%s/disk-%d", box->resume->folder, (int)disk));
  if (link(saved, path) < 0) ABX__TRY(abx__copy_sparse(saved, path, error));
  return 1;
}

static int read_part(const abx__resume_state *part, const char *name, abx__buf *out,
                     abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", part->folder, name));
  return abx__read_file(path, out, error);
}

static int open_memory(abx_box *box, abx__error *error) {
  abx__resume_state *part = box->resume;
  char path[PATH_MAX];
  json_t *layout = abx__resume_layout(box), *digest;
  const char *key;
  int rc = layout ? 0 : abx__fail_memory(error);
  json_object_foreach(layout, key, digest) {
    if (rc == 0 &&
        !json_equal(digest, json_object_get(json_object_get(part->facts, "layout"), key)))
      rc = abx__fail(error, ABX_EPOLICY, "the policy's %s has changed", key);
  }
  json_decref(layout);
  if (rc < 0) return rc;
  ABX__TRY(read_part(part, "mounts", &part->mounts, error));
  ABX__TRY(read_part(part, "vm", &part->captured.state, error));
  ABX__TRY(abx__path(path, error, "%s/memory", part->folder));
  part->captured.memory = open(path, O_RDONLY | O_CLOEXEC);
  return part->captured.memory < 0 ? abx__fail_errno(error, "cannot open its memory") : 0;
}

/* Memory that outlived a write to the disks would ruin them. */
static int discard(const abx_box *box, const char *folder, abx__error *error) {
  char facts[PATH_MAX];
  ABX__TRY(abx__path(facts, error, "%s/resume.json", folder));
  ABX__TRY(abx__remove_tree(facts, error));
  if (!box->fresh || box->has_run) ABX__TRY(abx__sync_path(folder, error));
  return abx__remove_tree(folder, error);
}

int abx__resume_decide(abx_box *box, abx__job *job, abx__error *error) {
  abx__error why;
  if (!box->resume) return 0;
  if (abx__json_bool(box->resume->facts, "memory") && open_memory(box, &why) < 0)
    abx__job_notice(job, "resume", ABX__FROM_DISKS "%s", why.text);
  if (box->resume->captured.memory >= 0) box->plan.captured = &box->resume->captured;
  return discard(box, box->resume->folder, error);
}

bool abx__resume_is_pending(const abx_box *box) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/" ABX__STATE_RESUME "/resume.json", box->folder) == 0 &&
         access(path, F_OK) == 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX];
  json_t *facts = NULL;
  ABX__TRY(abx__state_settle(box, error));
  ABX__TRY(abx__path(folder, error, "%s/" ABX__STATE_RESUME, box->folder));
  ABX__TRY(abx__path(path, error, "%s/resume.json", folder));
  int rc = abx__json_load(path, ABX__RESUME_VERSION, &facts, error);
  if (rc == ABX_ENOENT) return abx__remove_tree(folder, error);
  if (rc < 0) {
    abx__job_notice(job, "resume", ABX__FROM_DISKS "%s", error->text);
    return discard(box, folder, error);
  }
  if (box->purpose == ABX__FOR_RESCUE) {
    json_decref(facts);
    return 0;
  }
  abx__resume_state *part = box->resume = calloc(1, sizeof *part);
  if (!part) {
    json_decref(facts);
    return abx__fail_memory(error);
  }
  *part = (abx__resume_state){.facts = facts, .captured.memory = -1};
  memcpy(part->folder, folder, sizeof folder);
  return 0;
}

static void detach(abx_box *box) {
  abx__resume_state *part = box->resume;
  if (!part) return;
  json_decref(part->facts);
  abx__buf_free(&part->mounts);
  abx__buf_free(&part->captured.state);
  abx__close(&part->captured.memory);
  free(part);
  box->resume = NULL;
}

static int open_part(abx_box *box, abx__error *error) { return abx__state_settle(box, error); }

const abx__part abx__resuming_part = {
    .open = open_part, .purposes = ABX__FOR_ANY, .prepare = prepare, .detach = detach};
