/* Lays out the dependencies that were found when the workspace was copied, as the host has them
 * now. The guest puts the workspace's own disk above them, so they are copied only as it writes. */
#include "box/changes/dependencies.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/changes/interpreter.h"
#include "box/changes/uv_cache.h"
#include "box/changes/workspace_part.h"
#include "core/fs.h"
#include "core/text.h"
#include "workspace/copy_in/dependencies.h"
#include "workspace/file/beneath.h"

/* Where pip, conda and virtualenvwrapper keep an environment's logins and variables. */
static const char settings_files[] =
    "pip.conf\n.condarc\ncondarc\ncondarc.d\n.mambarc\n**/conda-meta/state\n"
    "**/activate.d/env_vars.*\n**/bin/postactivate\n";

/* Gives the type of what is there, or 0 if there is nothing or the way there has a link. */
static mode_t locate(const char *root, const char *name, char out[PATH_MAX]) {
  char folder[PATH_MAX], real[PATH_MAX];
  struct stat status;
  if (abx__path(folder, NULL, "%s", root) < 0) return 0;
  for (; abx__is_above(name); name += strlen("../")) folder[abx__parent_len(folder)] = '\0';
  if (abx__path(out, NULL, "%s/%s", folder[0] && folder[1] ? folder : "", name) < 0 ||
      abx__path(folder, NULL, "%.*s", (int)abx__parent_len(out), out) < 0)
    return 0;
  bool is_direct = !*folder || (realpath(folder, real) && strcmp(real, folder) == 0);
  return is_direct && lstat(out, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static bool has_host_programs(const abx__settings *settings) {
  return settings->image.name && strcmp(settings->image.name, "host") == 0 &&
         !json_is_false(json_object_get(settings->document, "toolchains"));
}

/* A build folder names the host's compilers, and would be in the way of others. */
static bool suits_image(const abx__settings *settings, const char *path) {
  return has_host_programs(settings) || !abx__is_build_folder(AT_FDCWD, path);
}

/* Whether the image shows a host folder above it, as with a toolchain. */
static bool is_covered(const abx__vfs *image, const char *path) {
  char copy[PATH_MAX], *rest = copy;
  const abx__vfs_entry *at = abx__path(copy, NULL, "%s", path + 1) < 0 ? NULL : image->root;
  for (const char *name; at && (name = strsep(&rest, "/"));)
    if ((at = abx__vfs_child(at, name)) && at->host) return true;
  return false;
}

static void add_interpreters(const abx_box *box, json_t *needs, abx__vfs *image) {
  const char *path;
  json_t *link;
  json_object_foreach(needs, path, link) {
    if (!abx__vfs_is_free(image, path) || is_covered(image, path)) continue;
    abx__vfs_entry *entry = json_is_string(link)
                                ? abx__vfs_link(image, path, json_string_value(link))
                                : abx__vfs_host(image, path, path);
    if (entry) entry->is_personal = true, entry->uid = box->plan.uid, entry->gid = box->plan.gid;
    for (size_t i = 0; entry && i < json_array_size(link); i++)
      abx__vfs_hide(image, json_string_value(json_array_get(link, i)));
  }
}

/* A project could link to any of the user's folders, so the link goes in and its target does not.
 */
static void add_link(const abx_box *box, abx__job *job, abx__vfs *tree, const char *place,
                     const char *path) {
  char text[PATH_MAX], real[PATH_MAX];
  ssize_t len = readlink(path, text, sizeof text - 1);
  if (len <= 0) return;
  text[len] = '\0';
  abx__vfs_link(tree, place, text);
  if (!realpath(path, real) || abx__path_within(real, box->workspace->root)) return;
  for (size_t i = 0; i < box->settings.mounts.count; i++)
    if (abx__path_within(real, box->settings.mounts.items[i].at)) return;
  abx__job_notice(job, "workspace", "%s is a link out of the project   to follow it: --mount %s:%s",
                  ABX__SHOWN(path), ABX__SHOWN(real), ABX__SHOWN(real));
}

static void set_owner(abx__vfs_entry *entry, const abx__plan *plan) {
  for (; entry; entry = entry->next) {
    entry->uid = plan->uid, entry->gid = plan->gid;
    set_owner(entry->children, plan);
  }
}

static int add_one(abx__dependencies *self, const abx_box *box, abx__job *job, abx__vfs *tree,
                   const char *name, json_t *needs) {
  const char *root = box->workspace->root;
  char path[PATH_MAX], place[PATH_MAX];
  mode_t type = locate(root, name, path);
  bool is_above = abx__is_above(name);
  if ((type != S_IFDIR && type != S_IFLNK && type != S_IFREG) ||
      !suits_image(&box->settings, path) ||
      (is_above && (type != S_IFDIR || !box->settings.workspace.also_at.items)) ||
      (is_above
           ? abx__path(place, NULL, ABX__DEPENDENCIES_ABOVE "/%zu", json_array_size(self->above))
           : abx__path(place, NULL, ABX__DEPENDENCIES_WITHIN "/%s", name)) < 0)
    return 0;
  if (type == S_IFLNK)
    add_link(box, job, tree, place, path);
  else if (!abx__vfs_host(tree, place, path))
    return 0;
  if (type == S_IFDIR)
    abx__restamp_uv_cache(&(abx__copied_project){root, box->workspace->copied_at}, path, tree,
                          place);
  self->is_within |= !is_above;
  if (is_above) ABX__TRY(json_array_append_new(self->above, abx__json_text(path)));
  return type == S_IFDIR ? abx__find_interpreter(path, root, needs) : 0;
}

int abx__dependencies_lay_out(abx__dependencies *self, const abx_box *box, abx__job *job,
                              abx__vfs *tree, abx__mount_options *options, abx__vfs *image,
                              abx__error *error) {
  const json_t *names = box->workspace ? box->workspace->dependencies : NULL;
  if (!names || box->workspace->disk < 0 || !box->settings.workspace.lends_dependencies) return 0;
  json_t *needs = json_object();
  int rc = needs && (self->above = json_array()) ? 0 : -1;
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++)
    rc = add_one(self, box, job, tree, json_string_value(json_array_get(names, i)), needs);
  if (has_host_programs(&box->settings)) add_interpreters(box, needs, image);
  json_decref(needs);
  if (rc < 0 || tree->bad || image->bad) return abx__fail_memory(error);
  set_owner(tree->root, &box->plan);
  ABX__TRY(abx__scan_add_lists(&self->excluded, &box->settings.workspace, error));
  ABX__TRY(abx__ignores_add(&self->excluded, ABX__RULES_EXCLUDE, "", "", settings_files,
                            strlen(settings_files), error));
  options->workspace = box->workspace->root;
  options->excluded = abx__cur_of(self->excluded.encoded.data, self->excluded.encoded.len);
  return 0;
}

void abx__dependencies_free(abx__dependencies *self) {
  json_decref(self->above);
  abx__ignores_free(&self->excluded);
}

static int list_found(const abx__settings *settings, const char *root, const json_t *names,
                      json_t *list) {
  char path[PATH_MAX];
  json_t *needs = json_object(), *link;
  int rc = needs ? 0 : -1;
  for (size_t i = 0; rc == 0 && i < json_array_size(names); i++) {
    mode_t type = locate(root, json_string_value(json_array_get(names, i)), path);
    if ((type != S_IFDIR && type != S_IFREG) || !suits_image(settings, path)) continue;
    rc = json_array_append_new(list, abx__json_text(path));
    if (rc == 0 && has_host_programs(settings)) rc = abx__find_interpreter(path, root, needs);
  }
  const char *needed;
  json_object_foreach(needs, needed, link) {
    if (rc == 0 && json_is_array(link)) rc = json_array_append_new(list, abx__json_text(needed));
  }
  json_decref(needs);
  return rc;
}

int abx__dependencies_list(const abx__folders *folders, const abx__settings *settings,
                           abx__job *job, json_t **out, abx__error *error) {
  char root[PATH_MAX];
  if (!(*out = json_array())) return abx__fail_memory(error);
  if (!settings->workspace.path || !settings->workspace.lends_dependencies ||
      !realpath(settings->workspace.path, root))
    return 0;
  abx__scan scan = {job, folders, root, &settings->workspace, .root_fd = -1};
  json_t *names = NULL;
  /* What cannot be scanned cannot start either, so nothing of it goes in. */
  int rc =
      abx__scan_run(&scan, &(abx__error){0}) < 0 ? 0 : abx__find_dependencies(&scan, &names, error);
  if (rc == 0 && list_found(settings, root, names, *out) < 0) rc = abx__fail_memory(error);
  json_decref(names);
  abx__scan_free(&scan);
  return rc;
}
