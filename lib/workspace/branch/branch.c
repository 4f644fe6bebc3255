/* Writes a guest's commits to a branch of the host's repository. */
#include "workspace/branch/branch.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/sparse.h"
#include "workspace/branch/counterparts.h"
#include "workspace/branch/unsaved.h"
#include "workspace/file/beneath.h"
#include "workspace/git/libgit.h"
#include "workspace/git/refs.h"

static void free_incoming(abx__incoming *from) {
  abx__odb_free(from->objects);
  abx__repository_free(from->repository);
  abx__oid_set_free(&from->promised);
  abx__oid_set_free(&from->unsure);
  abx__buf_free(&from->guest_commits);
  abx__buf_free(&from->commits);
  abx__buf_free(&from->sources);
  abx__buf_free(&from->change_ends);
  abx__buf_free(&from->lfs_files);
  json_decref(from->landed);
  json_decref(from->ref);
  *from = (abx__incoming){0};
}

/* Its files may lead elsewhere than they did at the copy. */
static int open_repository(abx__branch *branch, abx__incoming *from) {
  const char *top = abx__json_string_or_empty(from->facts, "top");
  ABX__TRY(abx__repository_open(branch->job, top, from->path, from->prefix, &from->repository,
                                branch->error));
  abx__repository *host = from->repository;
  ABX__TRY(abx__repository_approve(host, branch->spec.asker, branch->job,
                                   json_object_get(from->facts, "outside"), branch->error));
  from->host_objects = host->odb;
  if (host->problem.code)
    return abx__fail(branch->error, host->problem.code, "cannot use the repository %s: %s",
                     ABX__SHOWN(top), host->problem.text);
  return json_object_set(from->facts, "outside", host->outside) ? abx__fail_memory(branch->error)
                                                                : 0;
}

static int open_host(abx__branch *branch, abx__incoming *from) {
  static const char *const maps[] = {"landing", "exported", "branches"};
  const char *id;
  json_t *value;
  ABX__TRY(open_repository(branch, from));
  for (size_t i = 0; i < ABX__COUNT(maps); i++)
    if (!json_object_get(from->facts, maps[i]) &&
        json_object_set_new(from->facts, maps[i], json_object()))
      return abx__fail_memory(branch->error);
  json_object_foreach(json_object_get(from->facts, "landing"), id, value) {
    abx__oid unsure;
    if (abx__id_read(id, &unsure))
      ABX__TRY(abx__oid_add(&from->unsure, &unsure.key, branch->error));
  }
  ABX__TRY(
      abx__refs_find(from->repository, branch->job, "HEAD", &from->current_head, branch->error));
  return abx__target_read(from->repository, branch->job, branch->spec.name, &from->before,
                          branch->error);
}

/* Earlier exports stand, so that a branch can be fast-forwarded. Where it need not be, --sign takes
 * their unsigned commits again, unless the user has merged them. */
static int recall_exports(abx__branch *branch, abx__incoming *from) {
  bool signs_again =
      branch->spec.signs && (branch->spec.replaces || abx__oid_is_zero(&from->before));
  const char *hex;
  json_t *value;
  if (!(from->landed = json_object())) return abx__fail_memory(branch->error);
  json_object_foreach(json_object_get(from->facts, "exported"), hex, value) {
    abx__oid in_box, on_host;
    abx__commit commit;
    if (!abx__id_read(hex, &in_box) || !abx__id_read(json_string_value(value), &on_host) ||
        !abx__odb_has(from->host_objects, &on_host))
      continue;
    /* A commit that kept its id has the box's signature, if any. */
    bool is_signed = abx__commit_read(from->host_objects, &on_host, &commit, NULL) == 0 &&
                     abx__commit_is_signed(&commit) && !abx__oid_equal(&in_box, &on_host);
    abx__commit_free(&commit);
    bool lacks_signature = branch->spec.signs && !is_signed &&
                           !abx__odb_leads_to(from->host_objects, &from->current_head, &on_host);
    if (lacks_signature && !signs_again && !from->keeps_unsigned)
      from->keeps_unsigned = abx__odb_leads_to(from->host_objects, &from->before, &on_host);
    if (lacks_signature && signs_again) {
      ABX__TRY(abx__oid_add(&from->unsure, &in_box.key, branch->error));
      ABX__TRY(abx__oid_add(&from->unsure, &on_host.key, branch->error));
    } else if (json_object_set(from->landed, hex, value)) {
      return abx__fail_memory(branch->error);
    }
  }
  return 0;
}

/* The branch's entry in the facts, if this box made it. */
static json_t *made_branch(const abx__branch *branch, const abx__incoming *from) {
  return json_object_get(json_object_get(from->facts, "branches"), branch->spec.name);
}

static bool may_use_name(const abx__branch *branch, const abx__incoming *from) {
  return abx__oid_is_zero(&from->before) || made_branch(branch, from) ||
         abx__target_is_from_old_export(from->repository, branch->spec.name);
}

bool abx__branch_replaces(const abx__incoming *from) {
  return !abx__oid_is_zero(&from->before) &&
         !abx__odb_leads_to(from->objects ? from->objects : from->host_objects, &from->tip,
                            &from->before);
}

static int check_move(abx__branch *branch, const abx__incoming *from) {
  const char *name = branch->spec.name;
  abx__oid left_at;
  if (abx__oid_is_zero(&from->before) || abx__oid_equal(&from->before, &from->tip)) return 0;
  int rc = abx__target_is_checked_out(from->repository, branch->job, name, branch->error);
  if (rc != 0)
    return rc < 0 ? rc
                  : abx__fail(branch->error, ABX_EBUSY,
                              "the branch %s is checked out, and export leaves your files alone; "
                              "switch to another branch, or export to a new one and merge that",
                              ABX__SHOWN(name));
  if (!abx__branch_replaces(from)) return 0;
  if (abx__id_read(abx__json_string(made_branch(branch, from), "id"), &left_at) &&
      !abx__oid_equal(&left_at, &from->before))
    return abx__fail(branch->error, ABX_ESTALE,
                     "you have changed the branch %s since the last export, and the box lacks "
                     "that; choose a new name, or run 'agentbox refresh %s' and merge it there",
                     ABX__SHOWN(name), branch->spec.box);
  if (branch->spec.replaces) return 0;
  return abx__fail(branch->error, ABX_EEXIST,
                   "the box's commits no longer continue the branch %s, as after a rebase; replace "
                   "it with --force, which 'agentbox undo' takes back, or choose a new name",
                   ABX__SHOWN(name));
}

static int take_commits(abx__branch *branch, abx__incoming *from, abx__transfer *guest) {
  if (!may_use_name(branch, from))
    return abx__fail(branch->error, ABX_EEXIST,
                     "%s has a branch called %s that this box did not make; choose a new name",
                     ABX__SHOWN(abx__json_string(from->facts, "top")),
                     ABX__SHOWN(branch->spec.name));
  if (!guest) return abx__fail(branch->error, ABX_EAGAIN, "the commits are in the guest");
  ABX__TRY(
      abx__path(from->folder, branch->error, "%s/%zu", branch->folder, branch->repository_count));
  ABX__TRY(abx__remove_tree(from->folder, branch->error));
  ABX__TRY(abx__branch_take_objects(branch, from, guest));
  ABX__TRY(abx__branch_replay(branch, from));
  return abx__branch_add_fetched(branch, from);
}

/* Returns 1 if the tip brings nothing, 0 or an error. A made-up tip becomes the user's commit. */
static int tip_is_known(abx__branch *branch, abx__incoming *from) {
  abx__oid *tip = &from->tip;
  bool is_made_up = abx__id_read(abx__json_string(branch->counterparts, ABX__ID_HEX(tip)), tip);
  if (!abx__odb_has(from->host_objects, tip)) return is_made_up;
  if (!is_made_up && abx__oid_find(&from->unsure, &tip->key)) return 0;
  return abx__oid_equal(tip, &from->current_head)
             ? 1
             : abx__branch_knows(branch, from->repository, from->facts, tip);
}

/* An id names a commit of one repository: the workspace's top, unless another is given. */
static bool find_tip(const abx__branch_spec *spec, abx__incoming *from, const abx__changeset *set) {
  const char *name = spec->ref ? spec->ref : "HEAD";
  if (spec->repository && strcmp(*from->path ? from->path : ".", spec->repository) != 0)
    return false;
  if (abx__id_read(name, &from->tip)) return spec->repository || !*from->path;
  from->ref = abx__json_text(abx__guest_ref_name(set, from->path, name));
  return abx__id_read(abx__guest_ref(set, from->path, name), &from->tip);
}

/* Returns 1 if the repository takes part in the export, 0 if it has nothing for it, or an error. */
static int fetch_one(abx__branch *branch, abx__incoming *from, abx__transfer *guest,
                     const abx__changeset *set) {
  from->path = abx__json_string(from->facts, "path");
  from->prefix = abx__json_string(from->facts, "prefix");
  if (!from->path || !from->prefix)
    return abx__fail(branch->error, ABX_EPROTO, "the box's list of repositories is damaged");
  if (!find_tip(&branch->spec, from, set)) return 0;
  from->is_made_up = abx__id_read(abx__json_string(from->facts, "made_up"), &from->made_up);
  abx__id_read(abx__json_string(from->facts, "head"), &from->host_head);
  if (abx__oid_equal(&from->tip, from->is_made_up ? &from->made_up : &from->host_head)) return 0;
  ABX__TRY(open_host(branch, from));
  ABX__TRY(recall_exports(branch, from));

  const char *tip = ABX__ID_HEX(&from->tip);
  if (abx__id_read(abx__json_string(from->landed, tip), &from->tip)) {
    if (!may_use_name(branch, from)) return 0;
  } else {
    int known = tip_is_known(branch, from);
    if (known != 0) return known < 0 ? known : 0;
    ABX__TRY(take_commits(branch, from, guest));
    if (!from->commits.len) return 0;
  }
  ABX__TRY(check_move(branch, from));
  return 1;
}

static int start(abx__branch *branch) {
  int valid = 0;
  ABX__TRY(abx__git_start(branch->error));
  if (git_branch_name_is_valid(&valid, branch->spec.name) != 0 || !valid ||
      !abx__utf8_valid(branch->spec.name, strlen(branch->spec.name)))
    return abx__fail(branch->error, ABX_EINVAL, "\"%s\" cannot be the name of a branch",
                     ABX__SHOWN(branch->spec.name));
  ABX__TRY(abx__store_load_facts(branch->spec.store, &branch->facts, branch->error));
  ABX__TRY(abx__counterparts_load(branch->spec.store, &branch->counterparts, branch->error));
  size_t count = json_array_size(json_object_get(branch->facts, "repositories"));
  if (count == 0)
    return abx__fail(branch->error, ABX_ENOENT,
                     "the workspace is not a git repository; export its files instead");
  ABX__TRY(abx__path(branch->folder, branch->error, "%s/incoming", branch->spec.store));
  branch->repositories = calloc(count, sizeof *branch->repositories);
  if (!branch->repositories || !(branch->held = json_array()))
    return abx__fail_memory(branch->error);
  int fd = abx__scratch_file(branch->spec.store, branch->error);
  return fd < 0 ? fd : abx__pack_open(&branch->pack, branch->scratch = fd, branch->error);
}

static int fail_without_commits(const abx__branch *branch, const abx__changeset *set) {
  json_t *refs = abx__unsaved_refs(branch->spec.store, branch->facts, set, NULL);
  abx__mentions others = {0};
  for (size_t i = 0; i < json_array_size(refs); i++)
    abx__mention_ref(&others, json_array_get(refs, i));
  int rc = abx__fail(
      branch->error, ABX_ENOENT, "%s in the box has no commits that you lack; %s%s",
      branch->spec.ref ? ABX__SHOWN(branch->spec.ref) : "HEAD",
      others.count ? "use --ref for those of " : "commit there first, or export its files",
      abx__mentions_text(&others));
  abx__buf_free(&others.text);
  json_decref(refs);
  return rc;
}

int abx__branch_fetch(abx__branch *branch, abx__job *job, abx__transfer *guest,
                      const abx__changeset *set, abx__error *error) {
  branch->job = job;
  branch->error = error;
  ABX__TRY(start(branch));
  size_t i;
  json_t *facts;
  json_array_foreach(json_object_get(branch->facts, "repositories"), i, facts) {
    abx__incoming *from = &branch->repositories[branch->repository_count];
    from->facts = facts;
    int rc = fetch_one(branch, from, guest, set);
    if (rc > 0)
      branch->repository_count++;
    else
      free_incoming(from);
    if (rc < 0) return rc;
  }
  if (branch->repository_count == 0) return fail_without_commits(branch, set);
  for (i = 0; i < branch->repository_count; i++)
    if (branch->repositories[i].commits.len)
      ABX__TRY(abx__branch_list_files(branch, &branch->repositories[i]));
  return abx__pack_flush(&branch->pack, error);
}

static int write_object(void *host, const abx__oid *id, git_object_t type, abx__cur bytes,
                        abx__error *error) {
  abx__oid written;
  (void)id;
  abx__content content = abx__content_of_bytes(0, bytes.at, bytes.left);
  return abx__odb_write(host, type, &content, &written, error);
}

static int install_lfs_file(abx__branch *branch, const abx__incoming *from, const char *sum) {
  char folder[PATH_MAX], staged[PATH_MAX], draft[PATH_MAX], path[PATH_MAX];
  abx__error *error = branch->error;
  ABX__TRY(abx__branch_lfs_path(from, sum, path, error));
  ABX__TRY(abx__path(folder, error, "%.*s", (int)abx__parent_len(path), path));
  if (access(path, F_OK) == 0) return 0;
  ABX__TRY(abx__path(staged, error, "%s/lfs/%s", from->folder, sum));
  ABX__TRY(abx__path(draft, error, "%s.new", path));
  ABX__TRY(abx__make_folders(folder, 0777, error));
  unlink(draft);
  ABX__TRY(abx__copy_sparse(staged, draft, error));
  return rename(draft, path) == 0 ? 0 : abx__fail_errno(error, "cannot make %s", ABX__SHOWN(path));
}

static int write_objects(abx__branch *branch, abx__incoming *from) {
  for (size_t at = 0; at < from->lfs_files.len; at += ABX__HASH_HEX_SIZE)
    ABX__TRY(install_lfs_file(branch, from, (const char *)from->lfs_files.data + at));
  abx__git_walk walk = abx__branch_walk(branch, from);
  walk.max_objects = walk.max_bytes = UINT64_MAX;
  walk.take = write_object;
  walk.user = from->host_objects;
  return abx__git_walk_new(&walk, &from->tip, branch->error);
}

/* Until a branch holds them, commits in the user's repository must not pass for saved. */
static int note_landing(abx__branch *branch, abx__incoming *from) {
  const abx__oid *ids = (void *)from->commits.data;
  for (size_t i = from->fetched; i < from->commits.len / sizeof *ids; i++)
    if (!json_object_get(json_object_get(from->facts, "exported"), ABX__ID_HEX(&ids[i])) &&
        json_object_set(json_object_get(from->facts, "landing"), ABX__ID_HEX(&ids[i]), json_true()))
      return abx__fail_memory(branch->error);
  return 0;
}

/* Submodules are signed and moved first, since their parents point into them. */
int abx__branch_write(abx__branch *branch) {
  abx__incoming *first = branch->repositories, *end = first + branch->repository_count;
  for (abx__incoming *from = first; from < end; from++) ABX__TRY(note_landing(branch, from));
  ABX__TRY(abx__store_save_facts(branch->spec.store, branch->facts, true, branch->error));
  for (abx__incoming *from = first; from < end; from++)
    if (from->commits.len) ABX__TRY(write_objects(branch, from));
  while (branch->spec.signs && end > first) ABX__TRY(abx__branch_sign(branch, --end));
  return 0;
}

static json_t *move_of(const abx__branch *branch, const abx__incoming *from) {
  const json_t *exported = json_object_get(from->facts, "exported");
  const abx__oid *sources = (void *)from->sources.data;
  json_t *earlier = json_object();
  int failed = 0;
  for (size_t i = from->fetched; i < from->sources.len / sizeof *sources; i++) {
    json_t *value = json_object_get(exported, ABX__ID_HEX(&sources[i]));
    failed |= json_object_set(earlier, ABX__ID_HEX(&sources[i]), value ? value : json_null());
  }
  if (failed) json_decref(earlier);
  return json_pack("{sO sO sO so so* so sO* so}", "path", json_object_get(from->facts, "path"),
                   "prefix", json_object_get(from->facts, "prefix"), "outside",
                   from->repository->outside, "branch", abx__json_text(branch->spec.name), "before",
                   abx__id_text(&from->before), "after", abx__id_text(&from->tip), "made",
                   made_branch(branch, from), "exported", failed ? NULL : earlier);
}

json_t *abx__branch_moves(const abx__branch *branch) {
  json_t *moves = json_array();
  for (size_t i = 0; moves && i < branch->repository_count; i++) {
    const abx__incoming *from = &branch->repositories[i];
    if (!abx__oid_equal(&from->before, &from->tip) &&
        json_array_append_new(moves, move_of(branch, from))) {
      json_decref(moves);
      moves = NULL;
    }
  }
  return moves;
}

static int move_one(abx__branch *branch, abx__incoming *from) {
  char message[PATH_MAX];
  const char *in_box, *name = branch->spec.name;
  json_t *on_host, *landing = json_object_get(from->facts, "landing");
  if (abx__oid_equal(&from->before, &from->tip)) return 0;
  ABX__TRY(abx__path(message, branch->error, "agentbox export from %s", branch->spec.box));
  ABX__TRY(abx__target_move(from->repository, branch->job, name, &from->before, &from->tip, message,
                            branch->error));
  json_object_foreach(from->landed, in_box, on_host) {
    json_object_del(landing, in_box);
    json_object_del(landing, json_string_value(on_host));
  }
  json_t *ref = from->ref ? from->ref : json_object_get(made_branch(branch, from), "ref");
  json_t *made = json_pack("{so sO*}", "id", abx__id_text(&from->tip), "ref", ref);
  if (json_object_set_new_nocheck(json_object_get(from->facts, "branches"), name, made) ||
      json_object_update(json_object_get(from->facts, "exported"), from->landed))
    return abx__fail_memory(branch->error);
  return abx__store_save_facts(branch->spec.store, branch->facts, true, branch->error);
}

int abx__branch_move(abx__branch *branch) {
  for (size_t i = branch->repository_count; i--;)
    ABX__TRY(move_one(branch, &branch->repositories[i]));
  return 0;
}

void abx__branch_clear(abx__branch *branch) {
  for (size_t i = 0; i < branch->repository_count; i++) free_incoming(&branch->repositories[i]);
  for (size_t i = 0; i < branch->count; i++) free((char *)branch->changes[i].path);
  if (*branch->folder) abx__remove_tree(branch->folder, NULL);
  free(branch->repositories);
  json_decref(branch->facts);
  json_decref(branch->counterparts);
  json_decref(branch->held);
  abx__buf_free(&branch->change_memory);
  abx__pack_free(&branch->pack);
  abx__close(&branch->scratch);
  *branch = (abx__branch){.spec = branch->spec, .scratch = -1};
}
