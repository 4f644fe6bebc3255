/* Reads and writes counterparts.json in a box's store. */
#include "workspace/branch/counterparts.h"

#include "core/fs.h"

enum { VERSION = 1 };

int abx__counterparts_load(const char *store, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  json_t *file = NULL;
  abx__error cause;
  ABX__TRY(abx__path(path, error, "%s/counterparts.json", store));
  int rc = abx__json_load(path, VERSION, &file, &cause);
  if (rc < 0 && rc != ABX_ENOENT) return abx__fail(error, rc, "%s", cause.text);
  json_t *commits = json_object_get(file, "commits");
  *out = json_is_object(commits) ? json_incref(commits) : json_object();
  json_decref(file);
  return *out ? 0 : abx__fail_memory(error);
}

int abx__counterparts_save(const char *store, json_t *counterparts, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/counterparts.json", store));
  json_t *file = json_pack("{sO}", "commits", counterparts);
  int rc = file ? abx__json_save(path, file, VERSION, true, error) : abx__fail_memory(error);
  json_decref(file);
  return rc;
}
