/* Puts a workspace at its path on the host, unless the guest needs that place for itself. */
#include "policy/load/workspace_at.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "wire/root.h"

// clang-format off
static const char *const system_folders[] = {
    "/", "/home", "/home/agent", "/home/agent/.*", "/root", "/root/.*", "/opt", "/run", "/tmp",
    "/var", "/var/cache", "/var/lib", "/var/log", "/var/tmp", "/dev", "/dev/*", "/usr", "/usr/*",
    "/usr/local/*bin", "/usr/local/include", "/usr/local/lib", "/usr/local/share"};
static const char *const system_trees[] = {
    "/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/sys", "/usr/bin", "/usr/lib",
    "/opt/agentbox"};
// clang-format on

static bool is_the_systems(const char *path) {
  for (size_t i = 0; i < ABX__COUNT(system_folders); i++)
    if (fnmatch(system_folders[i], path, FNM_PATHNAME) == 0) return true;
  for (size_t i = 0; i < ABX__COUNT(system_trees); i++)
    if (abx__path_within(path, system_trees[i])) return true;
  return false;
}

/* A mount above it leaves room only if it shows the host's own folder, which has the path. */
static bool is_taken(json_t *settings, const char *path) {
  const char *at;
  json_t *host;
  size_t i;
  json_object_foreach(json_object_get(settings, "mounts"), at, host) {
    if (abx__path_within(path, at) &&
        (strcmp(path, at) == 0 || strcmp(at, json_string_value(host)) != 0))
      return true;
  }
  json_array_foreach(json_object_get(settings, "tools"), i, host) {
    if (strcmp(path, json_string_value(host)) == 0) return true;
  }
  return json_object_get(json_object_get(settings, "volumes"), path);
}

static bool is_free(json_t *settings, const char *path) {
  return *path == '/' && !strstr(path, "/../") && !strstr(path, "/./") && !strstr(path, "//") &&
         !abx__ends_with(path, "/") && !abx__ends_with(path, "/.") &&
         !abx__ends_with(path, "/..") && !is_the_systems(path) && !is_taken(settings, path);
}

static bool overlap(const char *a, const char *b) {
  return abx__path_within(a, b) || abx__path_within(b, a);
}

static int add_name(json_t *names, const char *at, const char *name) {
  if (overlap(name, at)) return 0;
  for (size_t i = 0; i < json_array_size(names); i++)
    if (overlap(name, json_string_value(json_array_get(names, i)))) return 0;
  return json_array_append_new(names, abx__json_text(name));
}

/* Build tools record the path by which the user came, links and all. */
static int add_way_there(json_t *settings, json_t *names, const char *at, const char *way) {
  char real[PATH_MAX];
  bool leads_there = way && realpath(way, real) && strcmp(real, at) == 0;
  return leads_there && is_free(settings, way) ? add_name(names, at, way) : 0;
}

static int respell(json_t *map, const char *name, const char *at) {
  const char *path;
  json_t *value;
  void *next;
  json_object_foreach_safe(map, next, path, value) {
    if (!abx__path_within(path, name)) continue;
    char *moved = abx__format("%s%s", at, path + strlen(name));
    int rc = moved ? json_object_set_nocheck(map, moved, value) : -1;
    free(moved);
    ABX__TRY(rc);
    json_object_del(map, path);
  }
  return 0;
}

static int add_other_names(json_t *settings, json_t *workspace, const char *at) {
  static const char *const maps[] = {"files", "mounts", "volumes"};
  json_t *names = json_array();
  ABX__TRY(json_object_set_new(workspace, "also_at", names));
  ABX__TRY(add_name(names, at, ABX__SHORT_WORKSPACE));
  for (size_t i = 0; json_array_size(names) && i < ABX__COUNT(maps); i++)
    ABX__TRY(respell(json_object_get(settings, maps[i]), ABX__SHORT_WORKSPACE, at));
  ABX__TRY(add_way_there(settings, names, at, abx__json_string(workspace, "path")));
  return add_way_there(settings, names, at, getenv("PWD"));
}

int abx__place_workspace(json_t *settings, const char *user_home) {
  json_t *workspace = json_object_get(settings, "workspace");
  if (!workspace || json_object_get(workspace, "at")) return 0;
  char real[PATH_MAX], home[PATH_MAX];
  /* A stranger's code learns nothing of the user's folders. */
  bool is_at_own_path = !abx__json_bool(settings, "untrusted") &&
                        realpath(abx__json_string(workspace, "path"), real) &&
                        is_free(settings, real) &&
                        !(user_home && realpath(user_home, home) && abx__path_within(home, real));
  ABX__TRY(json_object_set_new(workspace, "at",
                               abx__json_text(is_at_own_path ? real : ABX__SHORT_WORKSPACE)));
  return is_at_own_path ? add_other_names(settings, workspace, real) : 0;
}
