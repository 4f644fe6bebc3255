/* Compares a box's changed files with the commit that an export brought to the host. Whatever
 * cannot be read counts as different. */
#include "workspace/branch/committed.h"

#include "core/hash.h"
#include "core/text.h"
#include "workspace/branch/target.h"
#include "workspace/branch/unsaved.h"
#include "workspace/file/beneath.h"

typedef struct head {
  const char *path, *prefix;
  bool is_exported; /* and so not the user's own, which says nothing of what the box deleted */
  git_repository *git;
  git_tree *tree;
} head;

static void open_head(head *self, const json_t *copied, const json_t *counterparts,
                      const abx__changeset *set) {
  *self = (head){abx__json_string_or_empty(copied, "path"),
                 abx__json_string_or_empty(copied, "prefix")};
  const char *in_box = abx__guest_ref(set, self->path, "HEAD");
  if (!in_box || json_object_get(json_object_get(copied, "landing"), in_box) ||
      strcmp(in_box, abx__json_string_or_empty(copied, "head")) == 0)
    return;
  const char *on_host = abx__json_string(json_object_get(copied, "exported"), in_box);
  self->is_exported = on_host != NULL;
  if (!on_host) on_host = abx__json_string(counterparts, in_box);
  git_oid id;
  git_commit *commit = NULL;
  git_odb *objects =
      abx__id_read(on_host ? on_host : in_box, &id) ? abx__repository_objects(copied) : NULL;
  if (objects && git_repository_wrap_odb(&self->git, objects) == 0 &&
      git_commit_lookup(&commit, self->git, &id) == 0)
    git_commit_tree(&self->tree, commit);
  git_commit_free(commit);
  git_odb_free(objects);
}

static bool is_pointer_to(const git_blob *blob, const abx__content *content) {
  char hex[ABX__HASH_HEX_SIZE];
  const char *pointer = git_blob_rawcontent(blob);
  abx__state state = abx__state_of(content);
  if (git_blob_rawsize(blob) > ABX__MAX_LFS_POINTER ||
      !abx__starts_with(pointer, "version https://git-lfs") ||
      abx__content_sha256(content, state.hash, NULL) < 0)
    return false;
  abx__hex(hex, state.hash, sizeof state.hash);
  return strstr(pointer, hex) != NULL;
}

static bool entry_is(const head *self, const git_tree_entry *entry, const abx__content *content) {
  git_blob *blob;
  if (git_tree_entry_filemode(entry) != content->mode ||
      git_blob_lookup(&blob, self->git, git_tree_entry_id(entry)) != 0)
    return false;
  abx__content stored =
      abx__content_of_bytes(content->mode, git_blob_rawcontent(blob), git_blob_rawsize(blob));
  bool same = abx__content_equal(&stored, content, NULL) == 1 || is_pointer_to(blob, content);
  git_blob_free(blob);
  return same;
}

static bool head_has(const head *self, const abx__change *change) {
  char name[PATH_MAX];
  if (!self->tree || (*self->path && !abx__path_within(change->path, self->path)) ||
      abx__path(name, NULL, "%s%s", self->prefix,
                change->path + strlen(self->path) + (*self->path != '\0')) < 0)
    return false;
  git_tree_entry *entry = NULL;
  int rc = git_tree_entry_bypath(&entry, self->tree, name);
  bool is_file = rc == 0 && git_tree_entry_type(entry) == GIT_OBJECT_BLOB;
  bool has = change->after.mode ? is_file && entry_is(self, entry, &change->after)
                                : self->is_exported && !is_file;
  git_tree_entry_free(entry);
  return has;
}

/* The innermost repository comes last. */
static const json_t *repository_of(const json_t *repositories, const char *path) {
  for (size_t i = json_array_size(repositories); i--;) {
    const char *top = abx__json_string_or_empty(json_array_get(repositories, i), "path");
    if (!*top || abx__path_within(path, top)) return json_array_get(repositories, i);
  }
  return NULL;
}

size_t abx__drop_committed(const json_t *facts, const json_t *counterparts,
                           const abx__changeset *set, abx__change *changes, size_t count) {
  const json_t *repositories = json_object_get(facts, "repositories");
  for (size_t i = 0; count && i < json_array_size(repositories); i++) {
    const json_t *copied = json_array_get(repositories, i);
    head self;
    open_head(&self, copied, counterparts, set);
    size_t kept = 0;
    for (size_t j = 0; j < count; j++)
      if (!self.tree || repository_of(repositories, changes[j].path) != copied ||
          !head_has(&self, &changes[j]))
        changes[kept++] = changes[j];
    count = kept;
    git_tree_free(self.tree);
    git_repository_free(self.git);
  }
  return count;
}
