/* Finds profiles, which are policies with names: the user's in the configuration folder, and those
 * built in. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"
#include "policy/state.h"
#include "policy/user/trust.h"

enum { MAX_DESCRIPTION = 200 };

static const char prefix[] = "profiles/", suffix[] = ".lua";

/* Its `description`, or else the comment on its first line. */
static json_t *description(const uint8_t *data, size_t len) {
  abx__layer layer = {.origin = "profile"};
  abx__sandbox sandbox = {0};
  abx__error ignored;
  json_t *table = NULL;
  const char *text = "";
  if (abx__layer_decode(&layer, data, len, &ignored) == 0) {
    const char *source = (char *)layer.source.data;
    if (abx__starts_with(source, "--")) text = source + strspn(source, "- \t");
    if (abx__sandbox_open(&sandbox, &ignored) == 0 &&
        abx__layer_run(&layer, &sandbox, NULL, &table, &ignored) == 0 &&
        abx__json_string(table, "description"))
      text = abx__json_string(table, "description");
  }
  json_t *result = abx__json_bytes(text, ABX__MIN(strcspn(text, "\r\n"), MAX_DESCRIPTION));
  abx__sandbox_close(&sandbox);
  json_decref(table);
  json_decref(layer.lines);
  abx__buf_free(&layer.source);
  return result;
}

static void add_profile(json_t *list, const char *file_name, const char *origin,
                        const uint8_t *data, size_t len) {
  json_array_append_new(
      list,
      json_pack("{sososo}", "name", abx__json_bytes(file_name, strlen(file_name) - strlen(suffix)),
                "description", description(data, len), "origin", abx__json_text(origin)));
}

static int is_profile(const struct dirent *entry) {
  return entry->d_name[0] != '.' && abx__ends_with(entry->d_name, suffix);
}

static void add_users_profiles(json_t *list, const abx__folders *folders) {
  char path[PATH_MAX];
  struct dirent **entries = NULL;
  int count = abx__path(path, NULL, "%s/%s", folders->config, prefix) < 0
                  ? 0
                  : scandir(path, &entries, is_profile, alphasort);
  for (int i = 0; i < count; i++) {
    abx__buf content = {0};
    json_t *facts = NULL;
    if (abx__path(path, NULL, "%s/%s%s", folders->config, prefix, entries[i]->d_name) == 0) {
      abx__policy_file_read(path, &content, &facts, NULL);
      add_profile(list, entries[i]->d_name, path, content.len ? content.data : (uint8_t *)"",
                  content.len);
    }
    json_decref(facts);
    abx__buf_free(&content);
    free(entries[i]);
  }
  free((void *)entries);
}

json_t *abx__profiles_list(const abx__folders *folders) {
  json_t *list = json_array();
  for (const abx__embedded *file = abx__embedded_files; file->name; file++)
    if (abx__starts_with(file->name, prefix) && !strchr(file->name + strlen(prefix), '/'))
      add_profile(list, file->name + strlen(prefix), "built-in", file->start,
                  (size_t)(file->end - file->start));
  add_users_profiles(list, folders);
  return list;
}

static int refuse_name(const abx__folders *folders, const char *name, abx__error *error) {
  json_t *list = abx__profiles_list(folders);
  size_t count = json_array_size(list);
  const char **names = calloc(count + 1, sizeof *names);
  for (size_t i = 0; names && i < count; i++)
    names[i] = abx__json_string(json_array_get(list, i), "name");
  const char *nearest = names ? abx__nearest(name, names, count) : NULL;
  if (nearest && strcmp(nearest, name) != 0)
    abx__fail(error, ABX_ENOENT, "there is no profile \"%s\"; did you mean \"%s\"?", name,
              ABX__SHOWN(nearest));
  else
    abx__fail(error, ABX_ENOENT, "there is no %sprofile \"%s\"; `agentbox profiles` lists them",
              nearest ? "built-in " : "", name);
  free((void *)names);
  json_decref(list);
  return ABX_ENOENT;
}

int abx__profile_find(const abx__folders *folders, const char *name, bool built_in_only,
                      char path[PATH_MAX], const abx__embedded **built_in, abx__error *error) {
  struct stat status;
  *built_in = NULL;
  ABX__TRY(abx__path(path, error, "%s/%s%s%s", folders->config, prefix, name, suffix));
  /* One that is there but cannot be read must fail, not vanish: it may hold restrictions. */
  if (!built_in_only && (lstat(path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR)))
    return 0;
  *built_in = abx__embedded_find(path + strlen(folders->config) + 1);
  if (*built_in) return 0;
  return error ? refuse_name(folders, name, error) : ABX_ENOENT;
}
