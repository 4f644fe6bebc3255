/* Compares a box's changed files with the commit that an export brought to the host. Whatever
 * cannot be read counts as different. */
#include "workspace/branch/committed.h"

#include "workspace/branch/commit.h"
#include "workspace/branch/target.h"
#include "workspace/branch/tree.h"
#include "workspace/branch/unsaved.h"
#include "workspace/file/beneath.h"

typedef struct head {
  const char *path, *prefix;
  bool is_exported; /* and so not the user's own, which says nothing of what the box deleted */
  bool is_known;
  abx__oid tree;
  abx__git_tree_finder finder;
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
  abx__oid id;
  self->is_known = abx__id_read(on_host ? on_host : in_box, &id) &&
                   (self->finder.odb = abx__repository_objects(copied)) &&
                   abx__commit_tree(self->finder.odb, &id, &self->tree, NULL) == 0;
}

static bool entry_is(const head *self, const abx__tree_entry *entry, const abx__content *content) {
  abx__odb *odb = self->finder.odb;
  abx__oid id;
  return entry->mode == content->mode &&
         abx__oid_hash(abx__odb_id_size(odb), GIT_OBJECT_BLOB, content, &id, NULL) == 0 &&
         (abx__oid_equal(&id, &entry->id) || abx__is_lfs_pointer_to(odb, &entry->id, content));
}

static bool head_has(head *self, const abx__change *change) {
  char name[PATH_MAX];
  if (!self->is_known || (*self->path && !abx__path_within(change->path, self->path)) ||
      abx__path(name, NULL, "%s%s", self->prefix,
                change->path + strlen(self->path) + (*self->path != '\0')) < 0)
    return false;
  abx__tree_entry entry;
  int found = abx__git_tree_find_path(&self->finder, &self->tree, name, &entry, NULL);
  bool is_file = found > 0 && entry.type == GIT_OBJECT_BLOB;
  return change->after.mode ? is_file && entry_is(self, &entry, &change->after)
                            : self->is_exported && found >= 0 && !is_file;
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
      if (!self.is_known || repository_of(repositories, changes[j].path) != copied ||
          !head_has(&self, &changes[j]))
        changes[kept++] = changes[j];
    count = kept;
    abx__git_tree_finder_free(&self.finder);
    abx__odb_free(self.finder.odb);
  }
  return count;
}
