/* Writes a guest's commits to a branch of the host's repository. */
#include "workspace/branch/branch.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/sparse.h"
#include "workspace/branch/unsaved.h"
#include "workspace/file/beneath.h"
#include "workspace/git/libgit.h"

static bool read_id(const char *hex, git_oid *out) {
  return hex && strlen(hex) == 2 * ABX__OID_SIZE && abx__unhex(out->id, hex, ABX__OID_SIZE);
}

static json_t *id_text(const git_oid *id) {
  char hex[ABX__OID_HEX_SIZE];
  return json_string(git_oid_tostr(hex, sizeof hex, id));
}

static void free_incoming(abx__incoming *from) {
  git_repository_free(from->view);
  git_odb_free(from->objects);
  git_odb_free(from->host_objects);
  abx__repository_free(from->repository);
  abx__oid_set_free(&from->promised);
  abx__oid_set_free(&from->unsure);
  abx__buf_free(&from->guest_commits);
  abx__buf_free(&from->commits);
  abx__buf_free(&from->lfs_files);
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
  if (!(from->host = host->git))
    return abx__fail(branch->error, host->problem.code, "cannot use the repository %s: %s",
                     ABX__SHOWN(top), host->problem.text);
  return json_object_set(from->facts, "outside", host->outside) ? abx__fail_memory(branch->error)
                                                                : 0;
}

static int open_host(abx__branch *branch, abx__incoming *from) {
  const char *id;
  json_t *value;
  ABX__TRY(open_repository(branch, from));
  ABX__TRY(abx__git_check(git_repository_odb(&from->host_objects, from->host),
                          "cannot read your repository", branch->error));
  json_object_foreach(json_object_get(from->facts, "landing"), id, value) {
    git_oid unsure;
    if (read_id(id, &unsure)) ABX__TRY(abx__oid_add(&from->unsure, &unsure, branch->error));
  }
  return 0;
}

static int check_name_is_free(abx__branch *branch, const abx__incoming *from) {
  git_reference *existing;
  if (git_branch_lookup(&existing, from->host, branch->spec.name, GIT_BRANCH_LOCAL) != 0) return 0;
  git_reference_free(existing);
  return abx__fail(branch->error, ABX_EEXIST, "%s has a branch called %s; choose a new name",
                   ABX__SHOWN(abx__json_string(from->facts, "top")), ABX__SHOWN(branch->spec.name));
}

/* Leaves from->commits empty if the repository has nothing new. */
static int fetch_one(abx__branch *branch, abx__incoming *from, abx__transfer *guest,
                     const abx__changeset *set) {
  const abx__branch_spec *spec = &branch->spec;
  from->path = abx__json_string(from->facts, "path");
  from->prefix = abx__json_string(from->facts, "prefix");
  if (!from->path || !from->prefix)
    return abx__fail(branch->error, ABX_EPROTO, "the box's list of repositories is damaged");
  if (spec->repository && strcmp(*from->path ? from->path : ".", spec->repository) != 0) return 0;
  const char *tip = abx__guest_ref(set, from->path, spec->ref ? spec->ref : "HEAD");
  if (!read_id(tip, &from->tip)) return 0;
  from->is_made_up = read_id(abx__json_string(from->facts, "made_up"), &from->made_up);
  read_id(abx__json_string(from->facts, "head"), &from->host_head);
  if (git_oid_equal(&from->tip, from->is_made_up ? &from->made_up : &from->host_head)) return 0;
  ABX__TRY(open_host(branch, from));
  if (!abx__oid_find(&from->unsure, &from->tip) && git_odb_exists(from->host_objects, &from->tip))
    return 0;

  ABX__TRY(check_name_is_free(branch, from));
  if (!guest) return abx__fail(branch->error, ABX_EAGAIN, "the commits are in the guest");
  ABX__TRY(
      abx__path(from->folder, branch->error, "%s/%zu", branch->folder, branch->repository_count));
  ABX__TRY(abx__remove_tree(from->folder, branch->error));
  ABX__TRY(abx__branch_take_objects(branch, from, guest));
  return abx__branch_replay(branch, from);
}

static int start(abx__branch *branch) {
  int valid = 0;
  ABX__TRY(abx__git_start(branch->error));
  if (git_branch_name_is_valid(&valid, branch->spec.name) != 0 || !valid)
    return abx__fail(branch->error, ABX_EINVAL, "\"%s\" cannot be the name of a branch",
                     ABX__SHOWN(branch->spec.name));
  ABX__TRY(abx__store_load_facts(branch->spec.store, &branch->facts, branch->error));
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
  json_t *refs = abx__unsaved_refs(branch->facts, set, NULL, false);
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
    if (rc == 0 && from->commits.len)
      branch->repository_count++;
    else
      free_incoming(from);
    if (rc < 0) return rc;
  }
  if (branch->repository_count == 0) return fail_without_commits(branch, set);
  for (i = 0; i < branch->repository_count; i++)
    ABX__TRY(abx__branch_list_files(branch, &branch->repositories[i]));
  return abx__pack_flush(&branch->pack, error);
}

static json_t *describe_commits(const abx__incoming *from) {
  json_t *list = json_array();
  const git_oid *ids = (void *)from->commits.data;
  for (size_t i = 0; list && i < from->commits.len / sizeof *ids; i++) {
    git_commit *commit = NULL;
    const char *subject =
        git_commit_lookup(&commit, from->view, &ids[i]) == 0 ? git_commit_summary(commit) : NULL;
    json_t *text = abx__json_bytes(subject ? subject : "", subject ? strnlen(subject, 200) : 0);
    git_commit_free(commit);
    if (json_array_append_new(list,
                              json_pack("{so so}", "id", id_text(&ids[i]), "subject", text))) {
      json_decref(list);
      list = NULL;
    }
  }
  return list;
}

json_t *abx__branch_describe(const abx__branch *branch) {
  json_t *list = json_array();
  for (size_t i = 0; list && i < branch->repository_count; i++) {
    const abx__incoming *from = &branch->repositories[i];
    json_t *entry = json_pack("{so so so}", "path", abx__json_text(*from->path ? from->path : "."),
                              "id", id_text(&from->tip), "commits", describe_commits(from));
    if (json_array_append_new(list, entry)) {
      json_decref(list);
      list = NULL;
    }
  }
  return list;
}

/* Adds commits to the map `key` of a repository's facts. */
static int note(abx__branch *branch, abx__incoming *from, const char *key,
                const abx__buf *commits) {
  if (!json_object_get(from->facts, key)) json_object_set_new(from->facts, key, json_object());
  const git_oid *ids = (void *)commits->data;
  for (size_t i = 0; i < commits->len / sizeof *ids; i++) {
    char hex[ABX__OID_HEX_SIZE];
    if (json_object_set_new(json_object_get(from->facts, key),
                            git_oid_tostr(hex, sizeof hex, &ids[i]), json_true()))
      return abx__fail_memory(branch->error);
  }
  return 0;
}

static int write_object(void *host, const git_oid *id, git_object_t type, abx__cur bytes,
                        abx__error *error) {
  git_oid written;
  (void)id;
  return abx__git_check(git_odb_write(&written, host, bytes.at, bytes.left, type),
                        "cannot write to your repository", error);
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

static int write_ref(abx__branch *branch, abx__incoming *from) {
  char name[PATH_MAX], hex[ABX__OID_HEX_SIZE];
  git_reference *made;
  ABX__TRY(abx__path(name, branch->error, "refs/heads/%s", branch->spec.name));
  ABX__TRY(abx__git_check(
      git_reference_create(&made, from->host, name, &from->tip, 0, "agentbox export"),
      "cannot make the branch", branch->error));
  git_reference_free(made);
  const git_oid *ids = (void *)from->commits.data;
  for (size_t i = 0; i < from->commits.len / sizeof *ids; i++)
    json_object_del(json_object_get(from->facts, "landing"),
                    git_oid_tostr(hex, sizeof hex, &ids[i]));
  if (from->is_made_up) ABX__TRY(note(branch, from, "exported", &from->guest_commits));
  return abx__store_save_facts(branch->spec.store, branch->facts, true, branch->error);
}

/* Until a branch holds them, commits in the user's repository must not pass for saved. */
int abx__branch_write(abx__branch *branch, abx__job *job, abx__error *error) {
  abx__incoming *first = branch->repositories, *end = first + branch->repository_count;
  branch->job = job;
  branch->error = error;
  for (abx__incoming *from = first; from < end; from++)
    ABX__TRY(note(branch, from, "landing", &from->commits));
  ABX__TRY(abx__store_save_facts(branch->spec.store, branch->facts, true, error));
  for (abx__incoming *from = first; from < end; from++) ABX__TRY(write_objects(branch, from));
  /* Submodules first, since their parents point into them. */
  while (end > first) ABX__TRY(write_ref(branch, --end));
  return 0;
}

void abx__branch_clear(abx__branch *branch) {
  for (size_t i = 0; i < branch->repository_count; i++) free_incoming(&branch->repositories[i]);
  for (size_t i = 0; i < branch->count; i++) free((char *)branch->changes[i].path);
  if (*branch->folder) abx__remove_tree(branch->folder, NULL);
  free(branch->repositories);
  json_decref(branch->facts);
  json_decref(branch->held);
  abx__buf_free(&branch->change_memory);
  abx__pack_free(&branch->pack);
  abx__close(&branch->scratch);
  *branch = (abx__branch){.spec = branch->spec, .scratch = -1};
}
