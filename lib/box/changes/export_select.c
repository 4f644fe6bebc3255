/* Selects the files of a change set that the caller has asked for. */
#include "box/changes/export_part.h"
#include "core/text.h"

/* A path as people type it, such as "./src/" or ".", in the form that a set uses. */
static int tidy(const json_t *value, char out[PATH_MAX], abx__error *error) {
  const char *path = json_string_value(value);
  if (!path || !*path || strlen(path) != json_string_length(value) || strlen(path) >= PATH_MAX)
    return abx__fail(error, ABX_EINVAL, "a path must be a name in the workspace, or \".\"");
  size_t used = 0;
  for (const char *name = path; *name; name += *name == '/') {
    size_t len = strcspn(name, "/");
    if (*path == '/' || (len == 2 && !strncmp(name, "..", 2)))
      return abx__fail(error, ABX_EINVAL, "%s: give a path relative to the workspace",
                       ABX__SHOWN(path));
    if (len > 1 || (len == 1 && *name != '.')) {
      if (used) out[used++] = '/';
      memcpy(out + used, name, len);
      used += len;
    }
    name += len;
  }
  out[used] = 0;
  return 0;
}

int abx__export_asked_for(const json_t *options, json_t **out, abx__error *error) {
  const json_t *paths = json_object_get(options, "paths");
  if (!(*out = json_array())) return abx__fail_memory(error);
  for (size_t i = 0; i < json_array_size(paths); i++) {
    char path[PATH_MAX];
    ABX__TRY(tidy(json_array_get(paths, i), path, error));
    if (*path && json_array_append_new(*out, abx__json_text(path)) < 0)
      return abx__fail_memory(error);
  }
  return 0;
}

static int fail_unknown(const char *path, abx__error *error) {
  return abx__fail(error, ABX_ENOENT, "there is no change to %s", ABX__SHOWN(path));
}

typedef enum reach {
  FILE_ONLY,
  FILE_ELSE_FOLDER, /* where a file became a folder, naming it grants nothing to what is inside */
  FILE_AND_FOLDER,
} reach;

/* Sets the flag at `offset` in each file that the list names. */
static int flag(abx__listing *listing, const json_t *paths, size_t offset, reach how, bool strict,
                abx__error *error) {
  for (size_t i = 0; i < json_array_size(paths); i++) {
    char path[PATH_MAX];
    ABX__TRY(tidy(json_array_get(paths, i), path, error));
    abx__file *exact = how == FILE_AND_FOLDER ? NULL : abx__listing_find(listing, path);
    bool found = exact || !*path;
    if (exact) *((bool *)exact + offset) = true;
    for (size_t j = 0; !exact && how != FILE_ONLY && j < listing->count; j++)
      if (abx__file_within(&listing->files[j], path))
        found = *((bool *)&listing->files[j] + offset) = true;
    if (strict && !found) return fail_unknown(path, error);
  }
  return 0;
}

int abx__export_accept(abx__listing *listing, const json_t *paths, abx__error *error) {
  return flag(listing, paths, offsetof(abx__file, accept_risks), FILE_AND_FOLDER, false, error);
}

static int pick_hunks(abx__export_plan *plan, const json_t *choice, abx__error *error) {
  if (!json_is_object(choice))
    return abx__fail(error, ABX_EINVAL, "each item of hunks is {path, take}");
  ABX__TRY(abx__json_check(choice, "path:string! take:array!", error));
  char path[PATH_MAX];
  ABX__TRY(tidy(json_object_get(choice, "path"), path, error));
  abx__file *file = abx__listing_find(plan->listing, path);
  if (!file) return fail_unknown(path, error);
  if (file->partial) return abx__fail(error, ABX_EINVAL, "hunks names %s twice", ABX__SHOWN(path));
  file->selected = true;
  return abx__export_plan_pick_hunks(plan, file, json_object_get(choice, "take"), error);
}

int abx__export_select(abx__export_plan *plan, const json_t *options, bool strict,
                       abx__error *error) {
  abx__listing *listing = plan->listing;
  const json_t *paths = json_object_get(options, "paths");
  const json_t *files = json_object_get(options, "files");
  const json_t *hunks = json_object_get(options, "hunks");
  bool all = !json_is_array(paths) && !json_is_array(files) && !json_array_size(hunks);
  for (size_t i = 0; i < listing->count; i++) listing->files[i].selected = all;

  ABX__TRY(flag(listing, paths, offsetof(abx__file, selected), FILE_AND_FOLDER, strict, error));
  ABX__TRY(flag(listing, files, offsetof(abx__file, selected), FILE_ONLY, true, error));
  ABX__TRY(flag(listing, json_object_get(options, "risky"), offsetof(abx__file, accept_risks),
                FILE_ELSE_FOLDER, false, error));
  ABX__TRY(flag(listing, json_object_get(options, "overwrite"), offsetof(abx__file, overwrite),
                FILE_ELSE_FOLDER, false, error));
  for (size_t i = 0; i < json_array_size(hunks); i++)
    ABX__TRY(pick_hunks(plan, json_array_get(hunks, i), error));
  return 0;
}
