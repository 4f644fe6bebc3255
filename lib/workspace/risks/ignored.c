/* Flags changes to files that the user ignores. The host's `git status` would never show them, and
 * git could not bring the old version back. */
#include "workspace/risks/ignored.h"

static bool is_accepted(const abx__store *store, const json_t *named, const char *path) {
  for (size_t i = 0; i < json_array_size(named); i++) {
    const char *name = json_string_value(json_array_get(named, i));
    if (abx__path_within(path, name) &&
        abx__ignores_judge(&store->rules, name, strcmp(name, path) != 0) == ABX__IGNORED)
      return true;
  }
  return false;
}

int abx__flag_ignored(const abx__store *store, const json_t *tracked, const json_t *named,
                      abx__listing *listing, abx__error *error) {
  for (abx__file *file = listing->files; file < listing->files + listing->count; file++) {
    bool is_new = file->after.mode && (!file->before.mode || file->old_path) &&
                  !abx__store_find(store, &store->moved, file->path)->content.mode;
    if (is_new && (!tracked || abx__sorted_list_has(tracked, file->path)) &&
        abx__ignores_judge(&store->rules, file->path, false) == ABX__IGNORED &&
        !is_accepted(store, named, file->path))
      ABX__TRY(abx__file_add_risk(file, "your ignore rules cover it, but git tracks it in the box",
                                  error));
  }
  return 0;
}

static bool is_included_and_ignored(const abx__store *store, const char *path) {
  return path && abx__ignores_judge(&store->rules, path, false) == ABX__INCLUDED &&
         abx__ignores_by_git(&store->rules, path, false);
}

int abx__flag_included(const abx__store *store, abx__listing *listing, abx__error *error) {
  for (abx__file *file = listing->files; file < listing->files + listing->count; file++)
    if (is_included_and_ignored(store, file->path) ||
        is_included_and_ignored(store, file->old_path))
      ABX__TRY(abx__file_add_risk(
          file, "git ignores it, so it would neither show this change nor undo it", error));
  return 0;
}
