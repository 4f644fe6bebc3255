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

static abx__vfs_entry *new_graft(abx__vfs *tree, const char *name, size_t len) {
  abx__vfs_entry *graft = len <= NAME_MAX ? calloc(1, sizeof *graft + len + 1) : NULL;
  if (!graft) return failed(tree);
  memcpy(graft->name, name, len);
  graft->number = ++tree->count;
  graft->mode = 0755;
  return graft;
}

static void empty(abx__vfs_entry *graft) {
  while (graft->children) {
    abx__vfs_entry *child = graft->children;
    graft->children = child->next;
    empty(child);
    free(child);
  }
  if (graft->owns_data) free((void *)graft->data);
  free(graft->host);
  graft->host = NULL;
  graft->data = NULL;
  graft->len = 0;
  graft->owns_data = false;
}

/* A folder made inside a host folder goes on showing what the host has there, if anyone may. */
static void inherit_host(abx__vfs *tree, const abx__vfs_entry *parent, abx__vfs_entry *child) {
  char path[PATH_MAX];
  struct stat info;
  if (!parent->host || parent->links_only) return;
  if (abx__path(path, NULL, "%s/%s", parent->host, child->name) < 0) return;
  if (lstat(path, &info) != 0 || !S_ISDIR(info.st_mode) || (info.st_mode & 05) != 05) return;
  if (!(child->host = strdup(path))) failed(tree);
}

static abx__vfs_entry *reach(abx__vfs *tree, const char *path) {
  if (!tree->root && !(tree->root = new_graft(tree, "", 0))) return NULL;
  abx__vfs_entry *at = tree->root;
  for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
    size_t len = strcspn(path, "/");
    if (at->kind != ABX__VFS_FOLDER) return failed(tree);
    abx__vfs_entry **slot = &at->children;
    while (*slot && (strncmp((*slot)->name, path, len) != 0 || (*slot)->name[len]))
      slot = &(*slot)->next;
    if (!*slot) {
      if (!(*slot = new_graft(tree, path, len))) return NULL;
      inherit_host(tree, at, *slot);
    }
    at = *slot;
    path += len;
  }
  return at;
}

static abx__vfs_entry *place(abx__vfs *tree, const char *path, abx__vfs_kind kind, uint32_t mode) {
  abx__vfs_entry *graft = reach(tree, path);
  if (!graft) return NULL;
  if (kind != ABX__VFS_FOLDER || graft->kind != kind) empty(graft);
  graft->kind = kind;
  graft->mode = mode;
  return graft;
}

abx__vfs_entry *abx__vfs_folder(abx__vfs *tree, const char *path, uint32_t mode) {
  return place(tree, path, ABX__VFS_FOLDER, mode);
}

abx__vfs_entry *abx__vfs_borrowed(abx__vfs *tree, const char *path, const void *data, size_t len,
                                  uint32_t mode) {
  abx__vfs_entry *graft = place(tree, path, ABX__VFS_FILE, mode);
  if (!graft) return NULL;
  graft->data = data;
  graft->len = len;
  return graft;
}

abx__vfs_entry *abx__vfs_file(abx__vfs *tree, const char *path, const void *data, size_t len) {
  uint8_t *copy = calloc(1, len + 1);
  abx__vfs_entry *graft = copy ? abx__vfs_borrowed(tree, path, copy, len, 0644) : NULL;
  if (!graft) {
    free(copy);
    return failed(tree);
  }
  if (len) memcpy(copy, data, len);
  graft->owns_data = true;
  return graft;
}

abx__vfs_entry *abx__vfs_text(abx__vfs *tree, const char *path, const char *text) {
  return abx__vfs_file(tree, path, text, strlen(text));
}

abx__vfs_entry *abx__vfs_buf(abx__vfs *tree, const char *path, abx__buf *buf) {
  abx__vfs_entry *graft = buf->bad ? failed(tree) : abx__vfs_file(tree, path, buf->data, buf->len);
  abx__buf_free(buf);
  return graft;
}

abx__vfs_entry *abx__vfs_link(abx__vfs *tree, const char *path, const char *target) {
  abx__vfs_entry *graft = abx__vfs_text(tree, path, target);
  if (!graft) return NULL;
  graft->kind = ABX__VFS_LINK;
  graft->mode = 0777;
  return graft;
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
  abx__vfs_entry *graft =
      place(tree, path, S_ISDIR(info.st_mode) ? ABX__VFS_FOLDER : ABX__VFS_HOST_FILE, 0755);
  if (!graft) return NULL;
  free(graft->host);
  graft->host = strdup(real);
  return graft->host ? graft : failed(tree);
}

const abx__vfs_entry *abx__vfs_child(const abx__vfs_entry *folder, const char *name) {
  for (const abx__vfs_entry *child = folder ? folder->children : NULL; child; child = child->next)
    if (strcmp(child->name, name) == 0) return child;
  return NULL;
}

void abx__vfs_free(abx__vfs *tree) {
  if (tree->root) empty(tree->root);
  free(tree->root);
  *tree = (abx__vfs){0};
}
