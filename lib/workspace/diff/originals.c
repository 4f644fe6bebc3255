/* Pairs a worktree's file with the baseline's file of that name in the repository around it. Only
 * the guest says which folders are worktrees, but the differences are true whatever it says. */
#include "workspace/diff/originals.h"

#include <stdlib.h>

#include "core/text.h"
#include "workspace/path/paths.h"
#include "workspace/sets/store.h"

/* Files past this many bytes of originals are shown whole. */
enum { MAX_TOTAL = 64 << 20 };

typedef struct finder {
  abx__store store;
  json_t *worktrees; /* their folders, as keys */
  uint64_t total;
  abx__error *error;
} finder;

/* A worktree is a repository that the box has made, and that is a leftover as a whole. */
static json_t *list_worktrees(const abx__changeset *set) {
  json_t *leftovers = json_object(), *worktrees = json_object();
  for (size_t i = 0; i < json_array_size(set->ignored); i++)
    json_object_set_nocheck(leftovers, json_string_value(json_array_get(set->ignored, i)),
                            json_true());
  for (size_t i = 0; i < json_array_size(set->new_repositories); i++) {
    char folder[PATH_MAX];
    const char *path = json_string_value(json_array_get(set->new_repositories, i));
    if (path && abx__path(folder, NULL, "%s/", path) == 0 && json_object_get(leftovers, folder))
      json_object_set_nocheck(worktrees, path, json_true());
  }
  json_decref(leftovers);
  return worktrees;
}

/* The folder of the innermost repository that was copied in and has `path` beneath it, or NULL. */
static const char *repository_around(const finder *self, const char *path) {
  const json_t *copied = json_object_get(self->store.facts, "repositories");
  for (size_t i = json_array_size(copied); i--;) {
    const char *folder = abx__json_string_or_empty(json_array_get(copied, i), "path");
    if (abx__path_beneath(path, folder)) return folder;
  }
  return NULL;
}

static bool name_original(const finder *self, const char *path, char out[PATH_MAX]) {
  char folder[PATH_MAX];
  if (abx__path(folder, NULL, "%s", path) < 0) return false;
  for (char *slash; (slash = strrchr(folder, '/'));) {
    *slash = '\0';
    if (!json_object_get(self->worktrees, folder)) continue;
    const char *top = repository_around(self, folder);
    return top &&
           abx__path(out, NULL, "%s%s%s", top, *top ? "/" : "", path + (slash - folder) + 1) == 0;
  }
  return false;
}

static int find_original(finder *self, abx__file *file) {
  char path[PATH_MAX];
  if (file->before.mode || file->after.mode == ABX__MODE_LINK ||
      !name_original(self, file->path, path))
    return 0;
  const abx__content *base = &abx__store_find(&self->store, &self->store.moved, path)->content;
  if (!base->mode || base->mode == ABX__MODE_LINK || base->size > MAX_TOTAL - self->total) return 0;
  self->total += base->size;
  abx__original *original = file->original = calloc(1, sizeof *original);
  if (!original || !(original->path = strdup(path))) return abx__fail_memory(self->error);
  abx__buf_add(&original->bytes, "", 0);
  ABX__TRY(abx__content_load(base, &original->bytes, self->error));
  original->content = abx__content_of_bytes(base->mode, original->bytes.data, original->bytes.len);
  return 0;
}

int abx__listing_find_originals(abx__listing *listing, const abx__changeset *set, const char *store,
                                abx__error *error) {
  finder self = {.worktrees = list_worktrees(set), .error = error};
  int rc = 0;
  if (json_object_size(self.worktrees)) {
    rc = abx__store_open(&self.store, store, error);
    for (size_t i = 0; rc == 0 && i < listing->count; i++)
      rc = find_original(&self, &listing->files[i]);
    abx__store_close(&self.store);
  }
  json_decref(self.worktrees);
  return rc;
}
