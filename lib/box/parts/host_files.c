/* Reads the entries of `files` that come from the host, and says what stayed out. */
#include "box/parts/host_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "loop/projects.h"
#include "workspace/copy_in/scan.h"

enum { MAX_FILE = 2 << 20 };

typedef struct reader {
  abx__host_files *out;
  abx_box *box;
  const abx__workspace_settings *workspace;
  char root[PATH_MAX]; /* the workspace's folder, without links */
  abx__scan scan;      /* of only the project's own files among the entries */
  abx__error *error;
} reader;

static const char *beneath(const char *path, const char *folder) {
  bool is_inside = folder && abx__path_within(path, folder) && path[strlen(folder)] == '/';
  return is_inside ? path + strlen(folder) + 1 : NULL;
}

/* Its name in the project, if the entry puts one of the project's files in its own place. */
static const char *project_name(const reader *in, const abx__file_setting *entry) {
  const char *name = entry->from ? beneath(entry->from, in->workspace->path) : NULL;
  const char *place = beneath(entry->at, in->workspace->at);
  return name && place && strcmp(name, place) == 0 ? name : NULL;
}

/* If the scan fails, no file of the project counts as ignored. */
static int scan_project(reader *in) {
  const abx__settings *settings = &in->box->settings;
  json_t *names = json_array();
  int failed = !names;
  for (size_t i = 0; i < settings->files.count; i++) {
    const abx__file_setting *entry = &settings->files.items[i];
    const char *name = project_name(in, entry);
    if (name && access(entry->from, F_OK) == 0)
      failed |= json_array_append_new(names, abx__json_text(name));
  }
  in->scan = (abx__scan){NULL, &in->box->ctx->folders, in->root, in->workspace, .root_fd = -1};
  in->scan.only = names;
  if (json_array_size(names) &&
      (!realpath(in->workspace->path, in->root) || abx__scan_run(&in->scan, &(abx__error){0}) < 0))
    *in->root = '\0';
  json_decref(names);
  return failed ? abx__fail_memory(in->error) : 0;
}

/* Anything else came with the workspace and may hold work, or must stay out. */
static bool is_ignored(const reader *in, const char *name, bool is_folder) {
  for (size_t i = 0; i < in->scan.count; i++)
    if (strcmp(in->scan.items[i].path, name) == 0) return false;
  return *in->root && abx__ignores_judge(&in->scan.rules, name, is_folder) == ABX__IGNORED;
}

static bool is_excluded(void *user, const char *path, bool is_folder) {
  const reader *in = user;
  const char *name = beneath(path, in->root);
  return name && abx__ignores_judge(&in->scan.rules, name, is_folder) == ABX__EXCLUDED;
}

static int add_file(reader *in, const char *at, const char *from, const abx__cur *text) {
  abx__buf content = {.max = MAX_FILE};
  uint32_t mode = 0644;
  json_t *file = json_pack("{so}", "path", abx__json_text(at));
  int failed = 0;
  if (text || (from && abx__copy_file(&in->out->copy, from, &content, &mode))) {
    failed = json_object_set_new(file, "mode", json_integer(mode & (*at == '~' ? 0700 : 0777))) ||
             json_object_set_new(file, "content",
                                 text ? abx__json_bytes(text->at, text->left)
                                      : abx__json_bytes(content.data, content.len));
  }
  abx__buf_free(&content);
  return json_array_append_new(in->out->files, file) || failed ? abx__fail_memory(in->error) : 0;
}

static int add_folder(reader *in, const char *at, const char *from) {
  char path[64];
  snprintf(path, sizeof path, ABX__COPIES_FOLDER "/%zu", json_array_size(in->out->folders));
  if (!abx__copy_folder(&in->out->copy, from, in->out->tree, path)) return 0;
  return in->out->tree->bad || json_array_append_new(in->out->folders, abx__json_text(at))
             ? abx__fail_memory(in->error)
             : 0;
}

static bool has_no_link(const reader *in, const char *from, const char *name) {
  char real[PATH_MAX];
  const char *found = realpath(from, real) ? beneath(real, in->root) : NULL;
  return found && strcmp(found, name) == 0;
}

static int add_entry(reader *in, const abx__file_setting *entry) {
  const char *at = entry->at, *from = entry->from, *name = project_name(in, entry);
  struct stat status;
  if (stat(from, &status) != 0) {
    if (!entry->optional)
      return abx__fail_errno(in->error, "files: cannot read %s for %s", ABX__SHOWN(from),
                             ABX__SHOWN(at));
    return name ? 0 : add_file(in, at, NULL, NULL);
  }
  bool is_folder = S_ISDIR(status.st_mode);
  if (!is_folder && !S_ISREG(status.st_mode) && !entry->optional)
    return abx__fail(in->error, ABX_EINVAL, "files: %s is neither a file nor a folder",
                     ABX__SHOWN(from));
  if (name && !is_ignored(in, name, is_folder)) return 0;
  /* An agent may have had a hand in a link of the project's. */
  if (name ? !has_no_link(in, from, name)
           : entry->built_in && (abx__from_project(from) || abx__copy_leads_astray(from))) {
    abx__mention(&in->out->copy.links, from);
    return name ? 0 : add_file(in, at, NULL, NULL);
  }
  in->out->copy.excludes = name ? is_excluded : NULL;
  in->out->copy.user = in;
  return is_folder ? add_folder(in, at, from)
                   : add_file(in, at, from, entry->text.at ? &entry->text : NULL);
}

/* Once for each project. An empty file in the cache folder remembers it. */
static void say_once(const abx_box *box, abx__job *job, const char *text) {
  char folder[PATH_MAX], path[PATH_MAX], hex[ABX__HASH_HEX_SIZE];
  char *subject =
      abx__format("%s\n%s\n%s", box->ctx->folders.data, box->project ? box->project : "", text);
  if (subject) abx__hash_hex(subject, strlen(subject), hex);
  bool is_new = true;
  if (subject && abx__path(folder, NULL, "%s/lookups", box->ctx->folders.cache) == 0 &&
      abx__make_folders(folder, 0700, &(abx__error){0}) == 0 &&
      abx__path(path, NULL, "%s/%.32s.notice", folder, hex) == 0) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    is_new = fd >= 0 || errno != EEXIST;
    abx__close(&fd);
  }
  free(subject);
  if (is_new) abx__job_notice(job, "files", "%s", text);
}

static void report(const abx_box *box, abx__job *job, abx__copy *copy) {
  const struct {
    abx__mentions *paths;
    const char *what, *advice;
  } kinds[] = {
      {&copy->credentials, "credentials were kept out of", "--secret lets a box use one"},
      {&copy->links, "links that were not followed", "name their targets in `files`"},
      {&copy->too_large, "too much to copy", "use `mounts`"},
  };
  char text[2048];
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    if (!kinds[i].paths->count) continue;
    snprintf(text, sizeof text, "%s: %s   %s", kinds[i].what, abx__mentions_text(kinds[i].paths),
             kinds[i].advice);
    say_once(box, job, text);
  }
  for (size_t i = 0; i < box->settings.notices.count; i++) {
    const char *notice = box->settings.notices.items[i];
    say_once(box, job, abx__escape_into(text, sizeof text, notice, strlen(notice)));
  }
}

int abx__host_files_read(abx__host_files *self, abx_box *box, abx__job *job, abx__error *error) {
  reader in = {self, box, &box->settings.workspace, .error = error};
  self->folders = json_array();
  self->files = json_array();
  int rc = scan_project(&in);
  for (size_t i = 0; rc == 0 && i < box->settings.files.count; i++) {
    const abx__file_setting *entry = &box->settings.files.items[i];
    if (entry->from) rc = add_entry(&in, entry);
  }
  abx__scan_free(&in.scan);
  if (rc == 0) report(box, job, &self->copy);
  return rc;
}

void abx__host_files_free(abx__host_files *self) {
  abx__copy_free(&self->copy);
  json_decref(self->folders);
  json_decref(self->files);
}
