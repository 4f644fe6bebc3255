/* Builds and searches the virtual tree that a mount server shows. */
#include "mount/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"

static abx__vfs_entry *failed(abx__vfs *tree) {
  tree->bad = true;
  return NULL;
}

static abx__vfs_entry *new_entry(abx__vfs *tree, const char *name, size_t len) {
  abx__vfs_entry *vfs_entry = len <= NAME_MAX ? calloc(1, sizeof *vfs_entry + len + 1) : NULL;
  if (!vfs_entry) return failed(tree);
  memcpy(vfs_entry->name, name, len);
  vfs_entry->number = ++tree->count;
  vfs_entry->mode = 0755;
  return vfs_entry;
}

static void empty(abx__vfs_entry *vfs_entry) {
  while (vfs_entry->children) {
    abx__vfs_entry *child = vfs_entry->children;
    vfs_entry->children = child->next;
    empty(child);
    free(child);
  }
  if (vfs_entry->owns_data) free((void *)vfs_entry->data);
  free(vfs_entry->host);
  vfs_entry->host = NULL;
  vfs_entry->data = NULL;
  vfs_entry->len = 0;
  vfs_entry->owns_data = false;
}

/* A folder made inside a host folder goes on showing what the host has there, if anyone may. */
static void inherit_host(abx__vfs *tree, const abx__vfs_entry *parent, abx__vfs_entry *child) {
  char path[PATH_MAX];
  struct stat info;
  if (!parent->host || parent->links_only) return;
  if (abx__path(path, NULL, "%s/%s", parent->host, child->name) < 0) return;
  if (lstat(path, &info) != 0 || !S_ISDIR(info.st_mode) ||
      ((info.st_mode & 05) != 05 && !parent->is_personal))
    return;
  child->is_personal = parent->is_personal;
  if (child->is_personal) child->uid = parent->uid, child->gid = parent->gid;
  if (!(child->host = strdup(path))) failed(tree);
}

static abx__vfs_entry *reach(abx__vfs *tree, const char *path) {
  if (!tree->root && !(tree->root = new_entry(tree, "", 0))) return NULL;
  abx__vfs_entry *at = tree->root;
  for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
    size_t len = strcspn(path, "/");
    if (at->kind != ABX__VFS_FOLDER) return failed(tree);
    abx__vfs_entry **slot = &at->children;
    while (*slot && (strncmp((*slot)->name, path, len) != 0 || (*slot)->name[len]))
      slot = &(*slot)->next;
    if (!*slot) {
      if (!(*slot = new_entry(tree, path, len))) return NULL;
      inherit_host(tree, at, *slot);
    }
    at = *slot;
    path += len;
  }
  return at;
}

static abx__vfs_entry *place(abx__vfs *tree, const char *path, abx__vfs_kind kind, uint32_t mode) {
  abx__vfs_entry *vfs_entry = reach(tree, path);
  if (!vfs_entry) return NULL;
  if (kind != ABX__VFS_FOLDER || vfs_entry->kind != kind) empty(vfs_entry);
  vfs_entry->kind = kind;
  vfs_entry->mode = mode;
  return vfs_entry;
}

abx__vfs_entry *abx__vfs_folder(abx__vfs *tree, const char *path, uint32_t mode) {
  return place(tree, path, ABX__VFS_FOLDER, mode);
}

abx__vfs_entry *abx__vfs_borrowed(abx__vfs *tree, const char *path, const void *data, size_t len,
                                  uint32_t mode) {
  abx__vfs_entry *vfs_entry = place(tree, path, ABX__VFS_FILE, mode);
  if (!vfs_entry) return NULL;
  vfs_entry->data = data;
  vfs_entry->len = len;
  return vfs_entry;
}

abx__vfs_entry *abx__vfs_file(abx__vfs *tree, const char *path, const void *data, size_t len) {
  uint8_t *copy = calloc(1, len + 1);
  abx__vfs_entry *vfs_entry = copy ? abx__vfs_borrowed(tree, path, copy, len, 0644) : NULL;
  if (!vfs_entry) {
    free(copy);
    return failed(tree);
  }
  if (len) memcpy(copy, data, len);
  vfs_entry->owns_data = true;
  return vfs_entry;
}

abx__vfs_entry *abx__vfs_text(abx__vfs *tree, const char *path, const char *text) {
  return abx__vfs_file(tree, path, text, strlen(text));
}

abx__vfs_entry *abx__vfs_buf(abx__vfs *tree, const char *path, abx__buf *buf) {
  abx__vfs_entry *vfs_entry =
      buf->bad ? failed(tree) : abx__vfs_file(tree, path, buf->data, buf->len);
  abx__buf_free(buf);
  return vfs_entry;
}

abx__vfs_entry *abx__vfs_link(abx__vfs *tree, const char *path, const char *target) {
  abx__vfs_entry *vfs_entry = abx__vfs_text(tree, path, target);
  if (!vfs_entry) return NULL;
  vfs_entry->kind = ABX__VFS_LINK;
  vfs_entry->mode = 0777;
  return vfs_entry;
}

abx__vfs_entry *abx__vfs_hide(abx__vfs *tree, const char *path) {
  return place(tree, path, ABX__VFS_HIDDEN, 0);
}

abx__vfs_entry *abx__vfs_host(abx__vfs *tree, const char *path, const char *host) {
  char real[PATH_MAX];
  struct stat info;
  if (!realpath(host, real) || stat(real, &info) != 0) return NULL;
  if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)) {
    errno = ENOTDIR;
    return NULL;
  }
  abx__vfs_entry *vfs_entry =
      place(tree, path, S_ISDIR(info.st_mode) ? ABX__VFS_FOLDER : ABX__VFS_HOST_FILE, 0755);
  if (!vfs_entry) return NULL;
  free(vfs_entry->host);
  vfs_entry->host = strdup(real);
  return vfs_entry->host ? vfs_entry : failed(tree);
}

const abx__vfs_entry *abx__vfs_child(const abx__vfs_entry *folder, const char *name) {
  for (const abx__vfs_entry *child = folder ? folder->children : NULL; child; child = child->next)
    if (strcmp(child->name, name) == 0) return child;
  return NULL;
}

bool abx__vfs_is_free(const abx__vfs *tree, const char *path) {
  char name[PATH_MAX];
  const abx__vfs_entry *at = tree->root;
  for (size_t len; at && *(path += strspn(path, "/")); path += len) {
    len = strcspn(path, "/");
    if (at->kind != ABX__VFS_FOLDER || abx__path(name, NULL, "%.*s", (int)len, path) < 0)
      return false;
    at = abx__vfs_child(at, name);
  }
  return !at;
}

void abx__vfs_free(abx__vfs *tree) {
  if (tree->root) empty(tree->root);
  free(tree->root);
  *tree = (abx__vfs){0};
}
