/* Signs exported commits with the user's own git, and so with their key, agent and programs. It
 * runs only once the commits have passed every check. As in a rebase, the user becomes the
 * committer, and the author stays. */
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "os/anonymous_file.h"
#include "workspace/branch/branch.h"

bool abx__branch_user_signs(const abx__incoming *from) {
  const char *email = abx__repository_setting(from->repository, "user.email");
  if (abx__repository_flag(from->repository, "commit.gpgsign")) return true;
  abx__commit head;
  abx__commit_read(from->host_objects, &from->current_head, &head, NULL);
  abx__cur committer = abx__commit_person(&head, "committer ").email;
  bool signs = email && abx__commit_is_signed(&head) && committer.left == strlen(email) &&
               memcmp(committer.at, email, committer.left) == 0;
  abx__commit_free(&head);
  return signs;
}

/* Replaces `id` with what the map has for it, if anything. */
static bool translate(const json_t *map, abx__oid *id) {
  return abx__id_read(abx__json_string(map, ABX__ID_HEX(id)), id);
}

/* Points the tree at the signed commit of the repository `inner`, if that is a submodule of it. */
static int follow_submodule(abx__branch *branch, const abx__incoming *from, const json_t *inner,
                            abx__oid *tree_id) {
  char name[PATH_MAX];
  const char *path = abx__json_string_or_empty(inner, "path");
  if (inner == from->facts || (*from->path && !abx__path_within(path, from->path))) return 0;
  ABX__TRY(abx__path(name, branch->error, "%s%s", from->prefix,
                     path + strlen(from->path) + (*from->path != '\0')));
  const json_t *landed = json_object_get(inner, "exported");
  for (size_t i = 0; i < branch->repository_count; i++)
    if (branch->repositories[i].facts == inner) landed = branch->repositories[i].landed;
  abx__git_tree_finder finder = {from->host_objects};
  abx__tree_entry entry;
  int rc = abx__git_tree_find_path(&finder, tree_id, name, &entry, branch->error);
  abx__git_tree_finder_free(&finder);
  if (rc <= 0 || entry.type != GIT_OBJECT_COMMIT || !translate(landed, &entry.id))
    return ABX__MIN(rc, 0);
  entry.name = name;
  return abx__git_tree_edit(from->host_objects, tree_id, &entry, 1, branch->error);
}

static void add_field(abx__buf *words, const char *start, abx__cur field) {
  abx__buf_text(words, start);
  abx__buf_add(words, field.at, field.left);
  abx__buf_u8(words, 0);
}

static void add_word(abx__buf *words, const char *start, const char *rest) {
  abx__buf_printf(words, "%s%s", start, rest);
  abx__buf_u8(words, 0);
}

/* A list for free(), which points into `words` and ends with NULL. */
static const char **list_of(const abx__buf *words) {
  abx__buf list = {.bad = words->bad};
  for (size_t at = 0; at < words->len; at += strlen((char *)words->data + at) + 1)
    abx__buf_add(&list, (const void *)&(const char *){(char *)words->data + at}, sizeof(char *));
  abx__buf_add(&list, (const void *)&(const char *){NULL}, sizeof(char *));
  return (const char **)(void *)abx__buf_detach(&list);
}

static int add_environment(const abx__commit *commit, abx__buf *words, abx__error *error) {
  /* These would lead git to another repository, or give the commit another author. */
  static const char *const dropped[] = {
      "GIT_DIR=", "GIT_COMMON_DIR=", "GIT_WORK_TREE=", "GIT_OBJECT_DIRECTORY=", "GIT_AUTHOR_"};
  abx__variables variables;
  int rc = abx__host_variables(&variables, false, error);
  for (size_t i = 0; rc == 0 && variables.list[i]; i++) {
    bool keep = true;
    for (size_t j = 0; j < ABX__COUNT(dropped); j++)
      keep &= !abx__starts_with(variables.list[i], dropped[j]);
    if (keep) add_word(words, "", variables.list[i]);
  }
  abx__variables_free(&variables);
  abx__person author = abx__commit_person(commit, "author ");
  add_word(words, "GIT_DIR=", ".git");
  add_field(words, "GIT_AUTHOR_NAME=", author.name);
  add_field(words, "GIT_AUTHOR_EMAIL=", author.email);
  add_field(words, "GIT_AUTHOR_DATE=@", author.time);
  return rc;
}

static void add_arguments(const abx__commit *commit, const abx__oid *tree, const json_t *done,
                          abx__buf *words) {
  abx__cur encoding = abx__commit_header(commit, "encoding ");
  bool is_plain = encoding.left && !memchr(encoding.at, ' ', encoding.left);
  add_word(words, "git", "");
  add_word(words, "-c", "");
  add_field(words,
            "i18n.commitEncoding=", is_plain ? encoding : abx__cur_of("UTF-8", strlen("UTF-8")));
  add_word(words, "commit-tree", "");
  add_word(words, "-S", "");
  for (size_t i = 0; i < commit->parent_count; i++) {
    abx__oid parent = commit->parents[i];
    translate(done, &parent);
    add_word(words, "-p", "");
    add_word(words, ABX__ID_HEX(&parent), "");
  }
  add_word(words, ABX__ID_HEX(tree), "");
}

/* `done` has the signed id of each commit so far. */
static int sign_commit(abx__branch *branch, const abx__incoming *from, const abx__commit *commit,
                       const json_t *done, abx__oid *out) {
  abx__error *error = branch->error;
  abx__oid tree = commit->tree;
  const json_t *all = json_object_get(branch->facts, "repositories");
  for (size_t i = 0; i < json_array_size(all); i++)
    ABX__TRY(follow_submodule(branch, from, json_array_get(all, i), &tree));
  const char *message = commit->message;
  int input = abx__scratch_file(branch->spec.store, error);
  if (input < 0) return input;
  abx__buf arguments = {0}, variables = {0}, said = {0};
  add_arguments(commit, &tree, done, &arguments);
  int rc = add_environment(commit, &variables, error);
  const char **argv = list_of(&arguments), **env = list_of(&variables);
  if (rc == 0 && (!argv || !env)) rc = abx__fail_memory(error);
  if (rc == 0 && (abx__write_all(input, message, strlen(message)) < 0 || lseek(input, 0, SEEK_SET)))
    rc = abx__fail_errno(error, "cannot write a commit's message");
  /* The key may need a passphrase or a touch, so there is no deadline. */
  abx__child_spec spec = {argv, env, from->repository->top, &input, 1, .same_session = true};
  if (rc == 0) rc = abx__child_run(branch->job, &spec, 0, &said, error);
  if (rc == 0 && said.len) said.data[said.len - 1] = '\0';
  if (rc == 0 && !abx__id_read((char *)said.data, out))
    rc = abx__fail(error, ABX_EPROTO, "git gave no commit");
  close(input);
  free((void *)argv);
  free((void *)env);
  abx__buf_free(&arguments);
  abx__buf_free(&variables);
  abx__buf_free(&said);
  return rc < 0 && rc != ABX_ECANCELED
             ? abx__fail(error, rc, "cannot sign the commits, so no branch was changed: %s",
                         error->text)
             : rc;
}

int abx__branch_sign(abx__branch *branch, abx__incoming *from) {
  abx__oid *ids = (void *)from->commits.data;
  const abx__oid *sources = (void *)from->sources.data;
  size_t count = from->commits.len / sizeof *ids;
  json_t *done = json_object();
  int rc = 0;
  for (size_t i = from->fetched; rc == 0 && i < count; i++) {
    abx__commit commit;
    abx__oid id;
    abx__job_progress(branch->job, "signing", i, count, "commits");
    rc = abx__commit_read(from->host_objects, &ids[i], &commit, branch->error);
    if (rc == 0) rc = sign_commit(branch, from, &commit, done, &id);
    abx__commit_free(&commit);
    if (rc == 0 && (json_object_set_new(done, ABX__ID_HEX(&ids[i]), abx__id_text(&id)) ||
                    json_object_set_new(from->landed, ABX__ID_HEX(&sources[i]), abx__id_text(&id))))
      rc = abx__fail_memory(branch->error);
    if (rc == 0) ids[i] = id;
  }
  translate(done, &from->tip);
  json_decref(done);
  return rc;
}
