/* Keeps the file that a secret is read from out of the guest. */
#include <limits.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "policy/load/secret_files.h"

/* Adds a pattern for just this path. */
static int exclude(json_t *workspace, const char *path) {
  abx__buf pattern = {0};
  for (; *path; path++) {
    if (strchr("\\*?[ ", *path)) abx__buf_u8(&pattern, '\\');
    abx__buf_u8(&pattern, (uint8_t)(*path == '\n' || *path == '\r' ? '?' : *path));
  }
  json_t *text = pattern.bad ? NULL : abx__json_bytes(pattern.data, pattern.len);
  abx__buf_free(&pattern);
  return json_array_append_new(json_object_get(workspace, "exclude"), text);
}

int abx__withhold_secret_files(json_t *settings) {
  char root[PATH_MAX], real[PATH_MAX];
  json_t *workspace = json_object_get(settings, "workspace"), *secret;
  bool has_root = workspace && realpath(abx__json_string(workspace, "path"), root);
  if (has_root && !root[1]) *root = '\0';
  const char *name;
  json_object_foreach(json_object_get(settings, "secrets"), name, secret) {
    const char *path = abx__json_string(json_object_get(secret, "from"), "file");
    if (!path) continue;
    if (realpath(path, real)) path = real;
    if (!json_object_get(settings, "secret_files"))
      ABX__TRY(json_object_set_new(settings, "secret_files", json_array()));
    ABX__TRY(
        json_array_append_new(json_object_get(settings, "secret_files"), abx__json_text(path)));
    if (has_root && abx__starts_with(path, root) && path[strlen(root)] == '/')
      ABX__TRY(exclude(workspace, path + strlen(root)));
  }
  return 0;
}
