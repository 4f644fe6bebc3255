#include "mount/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"

static abx__graft *failed(abx__graft_tree *tree) {
  tree->bad = true;
  return NULL;
}

static abx__graft *new_graft(abx__graft_tree *tree, const char *name, size_t len) {
  abx__graft *graft = len <= NAME_MAX ? calloc(1, sizeof *graft + len + 1) : NULL;
  if (!graft) return failed(tree);
  memcpy(graft->name, name, len);
  graft->number = ++tree->count;
  graft->mode = 0755;
  return graft;
}

static void empty(abx__graft *graft) {
  while (graft->children) {
    abx__graft *child = graft->children;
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
static void inherit_host(abx__graft_tree *tree, const abx__graft *parent, abx__graft *child) {
  char path[PATH_MAX];
  struct stat info;
  if (!parent->host || parent->links_only) return;
  if (abx__path(path, NULL, "%s/%s", parent->host, child->name) < 0) return;
  if (lstat(path, &info) != 0 || !S_ISDIR(info.st_mode) || (info.st_mode & 05) != 05) return;
  if (!(child->host = strdup(path))) failed(tree);
}

static abx__graft *reach(abx__graft_tree *tree, const char *path) {
  if (!tree->root && !(tree->root = new_graft(tree, "", 0))) return NULL;
  abx__graft *at = tree->root;
  for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
    size_t len = strcspn(path, "/");
    if (at->kind != ABX__GRAFT_FOLDER) return failed(tree);
    abx__graft **slot = &at->children;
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

static abx__graft *place(abx__graft_tree *tree, const char *path, abx__graft_kind kind,
                         uint32_t mode) {
  abx__graft *graft = reach(tree, path);
  if (!graft) return NULL;
  if (kind != ABX__GRAFT_FOLDER || graft->kind != kind) empty(graft);
  graft->kind = kind;
  graft->mode = mode;
  return graft;
}

abx__graft *abx__graft_folder(abx__graft_tree *tree, const char *path, uint32_t mode) {
  return place(tree, path, ABX__GRAFT_FOLDER, mode);
}

abx__graft *abx__graft_borrowed(abx__graft_tree *tree, const char *path, const void *data,
                                size_t len, uint32_t mode) {
  abx__graft *graft = place(tree, path, ABX__GRAFT_FILE, mode);
  if (!graft) return NULL;
  graft->data = data;
  graft->len = len;
  return graft;
}

abx__graft *abx__graft_file(abx__graft_tree *tree, const char *path, const void *data, size_t len) {
  uint8_t *copy = calloc(1, len + 1);
  abx__graft *graft = copy ? abx__graft_borrowed(tree, path, copy, len, 0644) : NULL;
  if (!graft) {
    free(copy);
    return failed(tree);
  }
  if (len) memcpy(copy, data, len);
  graft->owns_data = true;
  return graft;
}

abx__graft *abx__graft_text(abx__graft_tree *tree, const char *path, const char *text) {
  return abx__graft_file(tree, path, text, strlen(text));
}

abx__graft *abx__graft_buf(abx__graft_tree *tree, const char *path, abx__buf *buf) {
  abx__graft *graft = buf->bad ? failed(tree) : abx__graft_file(tree, path, buf->data, buf->len);
  abx__buf_free(buf);
  return graft;
}

abx__graft *abx__graft_link(abx__graft_tree *tree, const char *path, const char *target) {
  abx__graft *graft = abx__graft_text(tree, path, target);
  if (!graft) return NULL;
  graft->kind = ABX__GRAFT_LINK;
  graft->mode = 0777;
  return graft;
}

abx__graft *abx__graft_hide(abx__graft_tree *tree, const char *path) {
  return place(tree, path, ABX__GRAFT_HIDDEN, 0);
}

abx__graft *abx__graft_host(abx__graft_tree *tree, const char *path, const char *host) {
  char real[PATH_MAX];
  struct stat info;
  if (!realpath(host, real) || stat(real, &info) != 0) return NULL;
  if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)) {
    errno = ENOTDIR;
    return NULL;
  }
  abx__graft *graft =
      place(tree, path, S_ISDIR(info.st_mode) ? ABX__GRAFT_FOLDER : ABX__GRAFT_HOST_FILE, 0755);
  if (!graft) return NULL;
  free(graft->host);
  graft->host = strdup(real);
  return graft->host ? graft : failed(tree);
}

const abx__graft *abx__graft_child(const abx__graft *folder, const char *name) {
  for (const abx__graft *child = folder ? folder->children : NULL; child; child = child->next)
    if (strcmp(child->name, name) == 0) return child;
  return NULL;
}

void abx__graft_tree_free(abx__graft_tree *tree) {
  if (tree->root) empty(tree->root);
  free(tree->root);
  *tree = (abx__graft_tree){0};
}
