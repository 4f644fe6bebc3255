/* Looks names up in trees, and writes edited ones. */
#include "workspace/branch/tree.h"

#include <stdlib.h>

#include "core/fs.h"

static int compare_names(const void *a, const void *b) {
  return strcmp(((const abx__tree_entry *)a)->name, ((const abx__tree_entry *)b)->name);
}

int abx__git_tree_read(abx__odb *odb, const abx__oid *id, abx__git_tree *out, abx__error *error) {
  size_t id_size = abx__odb_id_size(odb);
  *out = (abx__git_tree){0};
  int type = id ? abx__odb_read(odb, id, &out->bytes, error) : GIT_OBJECT_TREE;
  if (type < 0) return type;
  abx__cur bytes = abx__cur_of(out->bytes.data, out->bytes.len);
  for (abx__tree_entry entry; abx__tree_next(&bytes, id_size, &entry);)
    abx__buf_add(&out->entry_memory, &entry, sizeof entry);
  if (id && (type != GIT_OBJECT_TREE || bytes.bad))
    return abx__fail(error, ABX_EPROTO, "%s is not a tree", ABX__OID_TEXT(id, id_size));
  out->entries = (void *)out->entry_memory.data;
  out->count = out->entry_memory.len / sizeof *out->entries;
  if (out->count) qsort(out->entries, out->count, sizeof *out->entries, compare_names);
  return out->entry_memory.bad ? abx__fail_memory(error) : 0;
}

void abx__git_tree_free(abx__git_tree *tree) {
  abx__buf_free(&tree->bytes);
  abx__buf_free(&tree->entry_memory);
  *tree = (abx__git_tree){0};
}

abx__tree_entry *abx__git_tree_find(const abx__git_tree *tree, const char *name) {
  abx__tree_entry key = {.name = name};
  return tree->count ? bsearch(&key, tree->entries, tree->count, sizeof key, compare_names) : NULL;
}

typedef struct level {
  abx__oid id;
  abx__git_tree tree;
} level;

int abx__git_tree_find_path(abx__git_tree_finder *finder, const abx__oid *root, const char *path,
                            abx__tree_entry *out, abx__error *error) {
  char parts[PATH_MAX], *rest;
  ABX__TRY(abx__path(parts, error, "%s", path));
  *out = (abx__tree_entry){GIT_FILEMODE_TREE, GIT_OBJECT_TREE, .id = *root};
  size_t depth = 0;
  for (char *name = strtok_r(parts, "/", &rest); name; name = strtok_r(NULL, "/", &rest), depth++) {
    if (out->type != GIT_OBJECT_TREE) return 0;
    if (finder->levels.len == depth * sizeof(level))
      abx__buf_add(&finder->levels, &(level){0}, sizeof(level));
    if (finder->levels.bad) return abx__fail_memory(error);
    level *held = (level *)(void *)finder->levels.data + depth;
    if (!abx__oid_equal(&held->id, &out->id)) {
      abx__git_tree_free(&held->tree);
      held->id = (abx__oid){0};
      ABX__TRY(abx__git_tree_read(finder->odb, &out->id, &held->tree, error));
      held->id = out->id;
    }
    const abx__tree_entry *found = abx__git_tree_find(&held->tree, name);
    if (!found) return 0;
    *out = *found;
    out->name = NULL;
  }
  return 1;
}

void abx__git_tree_finder_free(abx__git_tree_finder *finder) {
  level *levels = (void *)finder->levels.data;
  for (size_t i = 0; i < finder->levels.len / sizeof *levels; i++)
    abx__git_tree_free(&levels[i].tree);
  abx__buf_free(&finder->levels);
}

/* An entry whose name may be a part of a path. */
typedef struct named {
  abx__tree_entry entry;
  size_t len;
} named;

static int compare_as_git(const void *first, const void *second) {
  const named *a = first, *b = second;
  return abx__tree_order(a->entry.name, a->len, a->entry.type == GIT_OBJECT_TREE, b->entry.name,
                         b->len, b->entry.type == GIT_OBJECT_TREE);
}

static int write_tree(abx__odb *odb, const abx__buf *list, abx__oid *id, abx__error *error) {
  named *entries = (void *)list->data;
  size_t count = list->len / sizeof *entries;
  abx__buf bytes = {.bad = list->bad};
  abx__buf_add(&bytes, "", 0);
  if (count) qsort(entries, count, sizeof *entries, compare_as_git);
  for (const named *each = entries; count--; each++)
    abx__tree_add(&bytes, abx__odb_id_size(odb), each->entry.mode, each->entry.name, each->len,
                  &each->entry.id);
  abx__content content = abx__content_of_bytes(0, bytes.data, bytes.len);
  int rc = bytes.bad ? abx__fail_memory(error)
                     : abx__odb_write(odb, GIT_OBJECT_TREE, &content, id, error);
  abx__buf_free(&bytes);
  return rc;
}

/* The first `skip` bytes of each path name this folder. `old` may be NULL. Returns whether anything
 * is left in it, or an error. */
static int edit_folder(abx__odb *odb, const abx__oid *old, const abx__tree_entry *edits,
                       size_t count, size_t skip, abx__oid *out, abx__error *error) {
  abx__git_tree tree;
  abx__buf kept = {0};
  int rc = abx__git_tree_read(odb, old, &tree, error);
  for (size_t i = 0, end; rc >= 0 && i < count; i = end) {
    named made = {edits[i], strcspn(edits[i].name + skip, "/")};
    made.entry.name += skip;
    char *name = strndup(made.entry.name, made.len);
    abx__tree_entry *was = name ? abx__git_tree_find(&tree, name) : NULL;
    if (!name) rc = abx__fail_memory(error);
    free(name);
    end = i + 1;
    if (rc >= 0 && made.entry.name[made.len]) {
      size_t inner = skip + made.len + 1;
      while (end < count && strncmp(edits[end].name, edits[i].name, inner) == 0) end++;
      if (was && was->type != GIT_OBJECT_TREE)
        rc = abx__fail(error, ABX_EEXIST, "a file of yours is where the box has a folder");
      else
        rc = edit_folder(odb, was ? &was->id : NULL, edits + i, end - i, inner, &made.entry.id,
                         error);
      made.entry.type = GIT_OBJECT_TREE;
      made.entry.mode = rc > 0 ? GIT_FILEMODE_TREE : 0;
    } else if (was && was->type == GIT_OBJECT_TREE) {
      rc = abx__fail(error, ABX_EEXIST, "a folder of yours is where the box has a file");
    }
    if (was) was->mode = 0;
    if (made.entry.mode) abx__buf_add(&kept, &made, sizeof made);
  }
  for (size_t i = 0; rc >= 0 && i < tree.count; i++)
    if (tree.entries[i].mode)
      abx__buf_add(&kept, &(named){tree.entries[i], strlen(tree.entries[i].name)}, sizeof(named));
  if (rc >= 0) rc = write_tree(odb, &kept, out, error);
  if (rc >= 0) rc = kept.len > 0;
  abx__buf_free(&kept);
  abx__git_tree_free(&tree);
  return rc;
}

int abx__git_tree_edit(abx__odb *odb, abx__oid *id, const abx__tree_entry *edits, size_t count,
                       abx__error *error) {
  int rc = count ? edit_folder(odb, id, edits, count, 0, id, error) : 0;
  return rc < 0 ? rc : 0;
}
