/* uv notes in uv_cache.json when a local package's pyproject.toml was changed and its src was made,
 * and `uv run` builds the package again if either differs. Both do in a copy, and a build needs the
 * network. So the box gets that file with the copy's times, if it was up to date on the host. */
#include "box/changes/uv_cache.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/json.h"
#include "core/text.h"

#define FILE_URL "file://"

enum { MAX_RECORD = 64 * 1024 };

/* NULL unless it is a regular file, with no link on the way. */
static json_t *read_record(const char *folder, const char *name) {
  char path[PATH_MAX], real[PATH_MAX];
  struct stat status;
  abx__buf text = {.max = MAX_RECORD};
  abx__error ignored;
  bool is_read = abx__path(path, NULL, "%s/%s", folder, name) == 0 && realpath(path, real) &&
                 strcmp(path, real) == 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                 abx__read_file(path, &text, &ignored) == 0;
  json_t *record = is_read ? abx__json_parse(text.data, text.len, &ignored) : NULL;
  abx__buf_free(&text);
  return record;
}

static bool has_changed_since(const char *source, const json_t *time) {
  static const char *const names[] = {"pyproject.toml", "setup.py", "setup.cfg"};
  int64_t seconds = abx__json_int(time, "secs_since_epoch", 0);
  int64_t nanoseconds = abx__json_int(time, "nanos_since_epoch", 0);
  char path[PATH_MAX];
  struct stat status;
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (abx__path(path, NULL, "%s/%s", source, names[i]) == 0 && stat(path, &status) == 0 &&
        (status.st_ctim.tv_sec > seconds ||
         (status.st_ctim.tv_sec == seconds && status.st_ctim.tv_nsec > nanoseconds)))
      return true;
  return false;
}

static bool is_current_build_of(const abx__copied_project *project, const char *dist_info,
                                const json_t *record) {
  json_t *origin = read_record(dist_info, "direct_url.json");
  const char *url = abx__json_string_or_empty(origin, "url");
  abx__buf path = {0};
  char source[PATH_MAX];
  if (abx__starts_with(url, FILE_URL))
    abx__percent_decode(&path, url + strlen(FILE_URL), strlen(url) - strlen(FILE_URL));
  bool is_current = path.len && !path.bad && realpath((char *)path.data, source) &&
                    abx__path_within(source, project->root) &&
                    !has_changed_since(source, json_object_get(record, "timestamp"));
  abx__buf_free(&path);
  json_decref(origin);
  return is_current;
}

static bool set_times(json_t *record, int64_t seconds) {
  json_t *time =
      json_pack("{sI si}", "secs_since_epoch", (json_int_t)seconds, "nanos_since_epoch", 0);
  json_t *folders = json_object_get(record, "directories"), *made;
  const char *name;
  bool is_whole = json_object_set(record, "timestamp", time) == 0;
  json_object_foreach(folders, name, made) {
    if (!json_is_null(made)) is_whole &= json_object_set(folders, name, time) == 0;
  }
  json_decref(time);
  return is_whole;
}

/* `rest` leads from the environment to the package's folder. The tree would not show the other
 * content of a private folder on the way by itself. */
static void show_record(const json_t *record, const char *environment, const char *rest,
                        abx__vfs *tree, const char *place) {
  char at[PATH_MAX], host[PATH_MAX];
  for (size_t len = 0; rest[len];) {
    len += 1 + strcspn(rest + len + 1, "/");
    if (abx__path(at, NULL, "%s%.*s", place, (int)len, rest) < 0 ||
        abx__path(host, NULL, "%s%.*s", environment, (int)len, rest) < 0 ||
        !abx__vfs_host(tree, at, host))
      return;
  }
  if (abx__path(at, NULL, "%s%s/uv_cache.json", place, rest) < 0) return;
  abx__buf text = {0};
  abx__json_dump(&text, record, false);
  abx__vfs_buf(tree, at, &text);
}

static void find_local_packages(const char *environment, glob_t *found) {
  abx__buf pattern = {0};
  for (const char *at = environment; *at; at++)
    abx__buf_printf(&pattern, "%s%c", strchr("\\*?[", *at) ? "\\" : "", *at);
  abx__buf_text(&pattern, "/lib/*/site-packages/*.dist-info/direct_url.json");
  if (!pattern.bad) glob((char *)pattern.data, 0, NULL, found);
  abx__buf_free(&pattern);
}

void abx__restamp_uv_cache(const abx__copied_project *project, const char *environment,
                           abx__vfs *tree, const char *place) {
  glob_t found = {0};
  find_local_packages(environment, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char *dist_info = found.gl_pathv[i];
    *strrchr(dist_info, '/') = '\0';
    json_t *record = read_record(dist_info, "uv_cache.json");
    /* The values of variables could be secrets, and a generated file is not searched for them. */
    if (json_is_object(record) && !json_object_size(json_object_get(record, "env")) &&
        is_current_build_of(project, dist_info, record) && set_times(record, project->copied_at))
      show_record(record, environment, dist_info + strlen(environment), tree, place);
    json_decref(record);
  }
  globfree(&found);
}
