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

static int fail_git(abx__branch *branch, int result) {
  return abx__git_check(result, "cannot sign the commits", branch->error);
}

bool abx__commit_is_signed(const git_commit *commit) {
  return strstr(git_commit_raw_header(commit), "\ngpgsig") != NULL;
}

bool abx__branch_user_signs(const abx__incoming *from) {
  const char *email = abx__repository_setting(from->repository, "user.email");
  git_commit *head = NULL;
  bool signs = abx__repository_flag(from->repository, "commit.gpgsign") ||
               (email && git_commit_lookup(&head, from->host, &from->current_head) == 0 &&
                abx__commit_is_signed(head) && !strcmp(git_commit_committer(head)->email, email));
  git_commit_free(head);
  return signs;
}

/* Replaces `id` with what the map has for it, if anything. */
static bool translate(const json_t *map, git_oid *id) {
  return abx__id_read(abx__json_string(map, ABX__ID_HEX(id)), id);
}

/* Points the tree at the signed commit of the repository `inner`, if that is a submodule of it. */
static int follow_submodule(abx__branch *branch, const abx__incoming *from, const json_t *inner,
                            git_oid *tree_id) {
  char name[PATH_MAX];
  const char *path = abx__json_string_or_empty(inner, "path");
  if (inner == from->facts || (*from->path && !abx__path_within(path, from->path))) return 0;
  ABX__TRY(abx__path(name, branch->error, "%s%s", from->prefix,
                     path + strlen(from->path) + (*from->path != '\0')));
  const json_t *landed = json_object_get(inner, "exported");
  for (size_t i = 0; i < branch->repository_count; i++)
    if (branch->repositories[i].facts == inner) landed = branch->repositories[i].landed;
  git_tree *tree;
  git_tree_entry *entry = NULL;
  ABX__TRY(fail_git(branch, git_tree_lookup(&tree, from->host, tree_id)));
  int rc = 0;
  if (git_tree_entry_bypath(&entry, tree, name) == 0 &&
      git_tree_entry_type(entry) == GIT_OBJECT_COMMIT) {
    git_tree_update update = {GIT_TREE_UPDATE_UPSERT, *git_tree_entry_id(entry),
                              GIT_FILEMODE_COMMIT, name};
    if (translate(landed, &update.id))
      rc = fail_git(branch, git_tree_create_updated(tree_id, from->host, tree, 1, &update));
  }
  git_tree_entry_free(entry);
  git_tree_free(tree);
  return rc;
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

static int add_environment(const git_commit *commit, abx__buf *words, abx__error *error) {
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
  const git_signature *author = git_commit_author(commit);
  int offset = abs(author->when.offset);
  add_word(words, "GIT_DIR=", ".git");
  add_word(words, "GIT_AUTHOR_NAME=", author->name);
  add_word(words, "GIT_AUTHOR_EMAIL=", author->email);
  abx__buf_printf(words, "GIT_AUTHOR_DATE=@%lld %c%02d%02d", (long long)author->when.time,
                  author->when.offset < 0 ? '-' : '+', offset / 60, offset % 60);
  abx__buf_u8(words, 0);
  return rc;
}

static void add_arguments(const git_commit *commit, const git_oid *tree, const json_t *done,
                          abx__buf *words) {
  const char *encoding = git_commit_message_encoding(commit);
  bool is_plain = encoding && !strpbrk(encoding, "\n ");
  add_word(words, "git", "");
  add_word(words, "-c", "");
  add_word(words, "i18n.commitEncoding=", is_plain ? encoding : "UTF-8");
  add_word(words, "commit-tree", "");
  add_word(words, "-S", "");
  for (unsigned i = 0; i < git_commit_parentcount(commit); i++) {
    git_oid parent = *git_commit_parent_id(commit, i);
    translate(done, &parent);
    add_word(words, "-p", "");
    add_word(words, ABX__ID_HEX(&parent), "");
  }
  add_word(words, ABX__ID_HEX(tree), "");
}

/* `done` has the signed id of each commit so far. */
static int sign_commit(abx__branch *branch, const abx__incoming *from, const git_commit *commit,
                       const json_t *done, git_oid *out) {
  abx__error *error = branch->error;
  git_oid tree = *git_commit_tree_id(commit);
  const json_t *all = json_object_get(branch->facts, "repositories");
  for (size_t i = 0; i < json_array_size(all); i++)
    ABX__TRY(follow_submodule(branch, from, json_array_get(all, i), &tree));
  const char *message = git_commit_message_raw(commit);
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
  git_oid *ids = (void *)from->commits.data;
  const git_oid *sources = (void *)from->sources.data;
  size_t count = from->commits.len / sizeof *ids;
  json_t *done = json_object();
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < count; i++) {
    git_commit *commit = NULL;
    git_oid id;
    abx__job_progress(branch->job, "signing", i, count, "commits");
    rc = fail_git(branch, git_commit_lookup(&commit, from->host, &ids[i]));
    if (rc == 0) rc = sign_commit(branch, from, commit, done, &id);
    git_commit_free(commit);
    if (rc == 0 && (json_object_set_new(done, ABX__ID_HEX(&ids[i]), abx__id_text(&id)) ||
                    json_object_set_new(from->landed, ABX__ID_HEX(&sources[i]), abx__id_text(&id))))
      rc = abx__fail_memory(branch->error);
    if (rc == 0) ids[i] = id;
  }
  translate(done, &from->tip);
  json_decref(done);
  return rc;
}
