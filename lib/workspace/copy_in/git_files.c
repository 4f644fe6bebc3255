/* Puts files of git's and of its tools on a box's disk, by their paths. None of them is in the
 * baseline, and each is in .git or ignored, so no export brings it back unasked. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"

static bool is_in_git_folder(const char *to) { return abx__path_within(to, ".git"); }

static uint32_t find_scanned_folder(const abx__git_copy *copy, const char *to) {
  char buffer[PATH_MAX];
  const abx__scan *scan = &copy->copier->scan;
  const char *path = is_in_git_folder(to) ? NULL : abx__git_workspace_path(copy, to, buffer);
  for (size_t i = 0; path && i < scan->count; i++)
    if (S_ISDIR(scan->items[i].status.st_mode) && strcmp(scan->items[i].path, path) == 0)
      return scan->items[i].inode;
  return 0;
}

static int put_parent(abx__git_copy *copy, const char *to, uint32_t *inode) {
  char folder[PATH_MAX];
  *inode = copy->top->inode;
  ABX__TRY(abx__path(folder, copy->error, "%.*s", (int)abx__parent_len(to), to));
  return *folder ? abx__git_put_folder(copy, folder, inode) : 0;
}

int abx__git_put_folder(abx__git_copy *copy, const char *to, uint32_t *inode) {
  uint32_t parent, found = (uint32_t)abx__json_int(copy->folders, to, 0);
  if (!found) {
    if (!(found = find_scanned_folder(copy, to))) {
      ABX__TRY(put_parent(copy, to, &parent));
      ABX__TRY(abx__copier_folder(copy->copier, parent, abx__last_name(to), &found));
    }
    if (json_object_set_new_nocheck(copy->folders, to, json_integer(found)))
      return abx__fail_memory(copy->error);
  }
  if (inode) *inode = found;
  return 0;
}

int abx__git_put_text(abx__git_copy *copy, const char *to, const abx__buf *text) {
  uint32_t parent;
  ABX__TRY(put_parent(copy, to, &parent));
  return abx__copier_text(copy->copier, parent, abx__last_name(to), text);
}

int abx__git_put_link(abx__git_copy *copy, const char *to, const char *target) {
  uint32_t parent;
  ABX__TRY(put_parent(copy, to, &parent));
  return abx__ext4_symlink(copy->copier->disk, parent, abx__last_name(to), target,
                           &copy->copier->attributes, NULL, copy->error);
}

int abx__git_put_file(abx__git_copy *copy, const abx__git_file *file) {
  abx__copier *copier = copy->copier;
  uint32_t parent;
  ABX__TRY(put_parent(copy, file->to, &parent));
  abx__ext4_attributes usual = copier->attributes;
  copier->attributes.mode = file->status.st_mode & S_IXUSR ? 0755 : 0644;
  copier->attributes.mtime = file->status.st_mtim;
  int rc = abx__copier_file(copier, parent, abx__last_name(file->to), file->from);
  copier->attributes = usual;
  return rc == ABX_ENOENT ? 0 : rc;
}

static bool holds_credential(const abx__git_file *file) {
  abx__buf text = {0};
  bool holds = abx__is_credential_file(AT_FDCWD, file->from, file->to) ||
               !abx__read_searchable(AT_FDCWD, file->from, ABX__MAX_SEARCHED_FILE, &text) ||
               (text.len && abx__git_holds_login((const char *)text.data, text.len));
  abx__buf_free(&text);
  return holds;
}

int abx__git_put_if_safe(abx__git_copy *copy, const abx__git_file *file, void *unused) {
  (void)unused;
  char buffer[PATH_MAX];
  bool is_folder = S_ISDIR(file->status.st_mode);
  if (!is_in_git_folder(file->to) &&
      (abx__git_is_withheld(copy, file->to, is_folder) || abx__has_git_part(file->to) ||
       abx__table_find(&copy->copier->by_path, abx__git_workspace_path(copy, file->to, buffer))))
    return 0;
  if (is_folder) {
    ABX__TRY(abx__git_put_folder(copy, file->to, NULL));
    return 1;
  }
  if (!S_ISREG(file->status.st_mode)) return 0;
  if (!holds_credential(file)) return abx__git_put_file(copy, file);
  abx__mention(&copy->left_out, file->to);
  return 0;
}

/* `from` and `to` are lengthened in place. */
static int walk(abx__git_copy *copy, char from[PATH_MAX], char to[PATH_MAX], abx__git_file_cb visit,
                void *user) {
  abx__git_file file = {from, to};
  if (abx__job_cancelled(copy->copier->spec->job))
    return abx__fail(copy->error, ABX_ECANCELED, "cancelled");
  if (lstat(from, &file.status) != 0) return 0;
  int rc = visit(copy, &file, user);
  DIR *folder = rc > 0 && S_ISDIR(file.status.st_mode) ? opendir(from) : NULL;
  size_t from_len = strlen(from), to_len = strlen(to);
  for (const struct dirent *entry; folder && rc >= 0 && (entry = readdir(folder));) {
    const char *name = entry->d_name;
    size_t len = strlen(name);
    if (!strcmp(name, ".") || !strcmp(name, "..") || from_len + len + 2 > PATH_MAX ||
        to_len + len + 2 > PATH_MAX)
      continue;
    from[from_len] = to[to_len] = '/';
    memcpy(from + from_len + 1, name, len + 1);
    memcpy(to + to_len + 1, name, len + 1);
    rc = walk(copy, from, to, visit, user);
  }
  if (folder) closedir(folder);
  return rc < 0 ? rc : 0;
}

int abx__git_each_file(abx__git_copy *copy, const char *folder, const char *name, const char *to,
                       abx__git_file_cb visit, void *user) {
  char from[PATH_MAX], other[PATH_MAX];
  ABX__TRY(abx__path(from, copy->error, "%s%s%s", folder, *name ? "/" : "", name));
  if (access(from, F_OK) != 0 || !realpath(from, other) || strcmp(from, other) != 0) return 0;
  ABX__TRY(abx__path(other, copy->error, "%s", to));
  return walk(copy, from, other, visit, user);
}
