/* Finds the stored record of the user's decisions about a file or a folder. */
#include "policy/user/user_record.h"

#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"

enum { MAX_LINKS = 40 };

int abx__user_record_path(const abx__folders *state, const char *kind, const char *subject,
                          char out[PATH_MAX], abx__error *error) {
  char hash[ABX__HASH_HEX_SIZE];
  abx__hash_hex(subject, strlen(subject), hash);
  return abx__path(out, error, "%s/%s/%.32s.json", state->config, kind, hash);
}

int abx__user_record_folder(const abx__folders *state, const char *kind, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/%s", state->config, kind));
  return abx__make_folders(folder, 0700, error);
}

int abx__resolve_links(const char *path, char real[PATH_MAX], json_t *links, abx__error *error) {
  char pending[PATH_MAX], next[PATH_MAX], target[PATH_MAX];
  ABX__TRY(abx__path(pending, error, "%s", path));
  *real = '\0';
  size_t followed = 0;
  for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
    if (strcmp(name, "..") == 0 && *real) *strrchr(real, '/') = '\0';
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    ABX__TRY(abx__path(next, error, "%s/%s", real, name));
    ssize_t len = readlink(next, target, sizeof target);
    if (len < 0) {
      memcpy(real, next, strlen(next) + 1);
      continue;
    }
    if (++followed > MAX_LINKS)
      return abx__fail(error, ABX_EPOLICY, "%s leads through too many links", ABX__SHOWN(path));
    if (links && json_array_append_new(links, abx__json_text(next)) < 0)
      return abx__fail_memory(error);
    if (*target == '/') *real = '\0';
    ABX__TRY(abx__path(next, error, "%.*s/%s", (int)len, target, rest ? rest : ""));
    rest = memcpy(pending, next, strlen(next) + 1);
  }
  if (!*real) memcpy(real, "/", 2);
  return 0;
}

bool abx__move_paths(json_t *value, const char *from, const char *to) {
  const char *text = json_string_value(value), *key;
  char path[PATH_MAX];
  if (text && abx__path_within(text, from))
    return abx__path(path, NULL, "%s%s", to, text + strlen(from)) == 0 &&
           json_string_set_nocheck(value, path) == 0;
  bool done = true;
  json_t *inner;
  for (size_t i = 0; i < json_array_size(value); i++)
    done &= abx__move_paths(json_array_get(value, i), from, to);
  json_object_foreach(value, key, inner) done &= abx__move_paths(inner, from, to);
  return done;
}
