/* Unpacks an image's layers onto an ext4 disk. Each file's content goes to the disk as it is met,
 * in an inode with no name. Names, whiteouts and hard links change only a tree in memory, which is
 * written last; what has no name by then is erased. */
#include "image/layer.h"

#include <stdlib.h>

#include "core/text.h"
#include "image/layer_tree.h"
#include "image/tar.h"

#define OPAQUE ".wh..wh..opq"
#define LATEST_TIME INT64_C(15000000000) /* that ext4 can hold */

enum { CHUNK = 256 * 1024, MAX_LINK_CHAIN = 8, MAX_HELD = 256 << 20 };

typedef struct flattening {
  abx__job *job;
  abx__ext4 *disk;
  abx__tree tree;
  abx__tar tar;
  abx__buf early_links; /* path and target of hard links whose target may still come */
  uint64_t size, held;
  uint8_t chunk[CHUNK];
} flattening;

static abx__ext4_attributes attributes_of(const abx__tar_entry *entry) {
  struct timespec time = {entry->mtime < 0 ? 0 : ABX__MIN(entry->mtime, LATEST_TIME),
                          entry->mtime_ns};
  return (abx__ext4_attributes){.mode = entry->mode & 07777,
                                .uid = entry->uid,
                                .gid = entry->gid,
                                .mtime = time,
                                .ctime = time};
}

/* Skips overlayfs's attributes, which the guest's own overlay would obey. */
static bool next_xattr(abx__cur *rest, const char **name, abx__cur *value) {
  while (rest->left) {
    *name = abx__cur_string(rest);
    *value = abx__cur_blob(rest);
    bool known = abx__starts_with(*name, "user.") || abx__starts_with(*name, "security.") ||
                 abx__starts_with(*name, "trusted.") ||
                 abx__starts_with(*name, "system.posix_acl_");
    if (known && strlen(*name) < 256 && !abx__starts_with(*name, "trusted.overlay.") &&
        strcmp(*name, "security.selinux") != 0)
      return true;
  }
  return false;
}

static int add_folder(flattening *self, abx__tree_node *parent, const char *name,
                      abx__error *error) {
  abx__tree_node *folder = parent;
  if (name[0]) ABX__TRY(abx__tree_put(&self->tree, parent, name, NULL, &folder, error));
  folder->attributes = attributes_of(&self->tar.entry);
  abx__buf xattrs = {0};
  const char *key;
  for (abx__cur rest = self->tar.entry.xattrs, value; next_xattr(&rest, &key, &value);) {
    abx__buf_string(&xattrs, key);
    abx__buf_blob(&xattrs, value.at, value.left);
  }
  bool any = xattrs.len || xattrs.bad;
  free(folder->xattrs);
  folder->xattrs_len = xattrs.bad ? 0 : xattrs.len;
  folder->xattrs = any ? (uint8_t *)abx__buf_detach(&xattrs) : NULL;
  return any && !folder->xattrs ? abx__fail_memory(error) : 0;
}

static int copy_content(flattening *self, abx__error *error) {
  uint64_t size = self->tar.entry.size;
  if (size > ABX__MAX_IMAGE_SIZE - self->size)
    return abx__fail(error, ABX_ELIMIT, "the image unpacks to more than %s",
                     ABX__SIZE_TEXT(ABX__MAX_IMAGE_SIZE));
  self->size += size;
  for (uint64_t left = size; left;) {
    ssize_t count = abx__tar_read(&self->tar, self->chunk, ABX__MIN(left, CHUNK), error);
    if (count < 0) return (int)count;
    if (abx__job_cancelled(self->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    ABX__TRY(abx__ext4_write(self->disk, self->chunk, (size_t)count, error));
    left -= (uint64_t)count;
  }
  return abx__ext4_end_file(self->disk, error);
}

static int add_file(flattening *self, abx__tree_node *parent, const char *name, abx__error *error) {
  const abx__tar_entry *entry = &self->tar.entry;
  abx__ext4_attributes attributes = attributes_of(entry);
  mode_t type = entry->mode & S_IFMT;
  const char *target = type == S_IFLNK ? entry->target : "";
  uint32_t inode = 0;
  if (!target) target = "";
  if (type == S_IFLNK) {
    ABX__TRY(abx__ext4_symlink(self->disk, 0, name, target, &attributes, &inode, error));
  } else if (type == S_IFIFO) {
    ABX__TRY(abx__ext4_fifo(self->disk, 0, name, &attributes, &inode, error));
  } else {
    ABX__TRY(abx__ext4_begin_file(self->disk, 0, name, &attributes, &inode, error));
    ABX__TRY(copy_content(self, error));
  }
  const char *key;
  for (abx__cur rest = entry->xattrs, value; next_xattr(&rest, &key, &value);)
    ABX__TRY(abx__ext4_xattr(self->disk, inode, key, value.at, value.left, error));
  abx__tree_node *node;
  abx__tree_file *file = abx__tree_new_file(&self->tree, inode, target);
  return file ? abx__tree_put(&self->tree, parent, name, file, &node, error)
              : abx__fail_memory(error);
}

/* Notes it in `later` unless its target is there, and with `any_layer` unset, in this layer. */
static int add_hard_link(flattening *self, const char *path, const char *target, bool any_layer,
                         abx__buf *later, abx__error *error) {
  abx__tree_node *parent, *node;
  char name[256];
  ABX__TRY(abx__tree_parent(&self->tree, target, false, &parent, name, error));
  node = parent ? abx__tree_child(parent, name) : NULL;
  if (!node || !node->file || (!any_layer && node->layer != self->tree.layer)) {
    abx__buf_string(later, path);
    abx__buf_string(later, target);
    return later->bad ? abx__fail_memory(error) : 0;
  }
  abx__tree_file *file = node->file;
  ABX__TRY(abx__tree_parent(&self->tree, path, true, &parent, name, error));
  return parent ? abx__tree_put(&self->tree, parent, name, file, &node, error) : 0;
}

static int add_early_links(flattening *self, abx__error *error) {
  int rc = 0;
  for (int pass = 0; rc == 0 && self->early_links.len && pass < MAX_LINK_CHAIN; pass++) {
    abx__buf waiting = self->early_links;
    self->early_links = (abx__buf){0};
    for (abx__cur rest = abx__cur_of(waiting.data, waiting.len); rc == 0 && rest.left;) {
      const char *path = abx__cur_string(&rest);
      rc = add_hard_link(self, path, abx__cur_string(&rest), true, &self->early_links, error);
    }
    abx__buf_free(&waiting);
  }
  if (rc < 0 || !self->early_links.len) return rc;
  abx__cur rest = abx__cur_of(self->early_links.data, self->early_links.len);
  const char *path = abx__cur_string(&rest);
  return abx__fail(error, ABX_EPROTO, "the hard link %s leads to no file", ABX__SHOWN(path));
}

static int white_out(flattening *self, abx__tree_node *parent, const char *marker,
                     abx__error *error) {
  const char *name = marker + strlen(ABX__WHITEOUT);
  if (!name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
    return abx__fail(error, ABX_EPROTO, "the whiteout '%s' names no file", marker);
  bool opaque = strcmp(marker, OPAQUE) == 0;
  abx__tree_node *node = opaque ? parent : abx__tree_child(parent, name);
  if (node) abx__tree_white_out(&self->tree, node, opaque);
  return 0;
}

/* Links and attributes stay in memory until the end, and a small compressed layer can hold any
 * number. */
static int charge_entry(flattening *self, abx__error *error) {
  const abx__tar_entry *entry = &self->tar.entry;
  const char *soft = entry->target, *hard = entry->same_as, *key;
  if (soft) self->held += strlen(soft);
  if (hard) self->held += strlen(hard) + strlen(entry->path);
  for (abx__cur rest = entry->xattrs, value; next_xattr(&rest, &key, &value);)
    self->held += strlen(key) + value.left;
  if (abx__job_cancelled(self->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
  if (self->held <= MAX_HELD) return 0;
  return abx__fail(error, ABX_ELIMIT, "the image's links and attributes take more than %s",
                   ABX__SIZE_TEXT(MAX_HELD));
}

static int add_entry(flattening *self, abx__error *error) {
  const abx__tar_entry *entry = &self->tar.entry;
  const char *path = entry->path, *link = entry->same_as;
  mode_t type = entry->mode & S_IFMT;
  abx__tree_node *parent;
  char name[256];
  ABX__TRY(charge_entry(self, error));
  ABX__TRY(abx__tree_parent(&self->tree, path, true, &parent, name, error));
  if (!parent) return 0;
  if (abx__starts_with(name, ABX__WHITEOUT)) return white_out(self, parent, name, error);
  if (type == S_IFDIR && !link) return add_folder(self, parent, name, error);
  if (!name[0]) return abx__fail(error, ABX_EPROTO, "its root is not a folder");
  if (link) return add_hard_link(self, path, link, false, &self->early_links, error);
  if (type == S_IFREG || type == S_IFLNK || type == S_IFIFO)
    return add_file(self, parent, name, error);
  abx__tree_node *replaced = abx__tree_child(parent, name);
  if (replaced) abx__tree_white_out(&self->tree, replaced, false);
  return 0;
}

static int apply_layer(flattening *self, const char *path, abx__error *error) {
  self->tree.layer++;
  int rc = abx__tar_open(&self->tar, self->job, path, ABX__TAR_FILE, error);
  while (rc == 0 && (rc = abx__tar_next(&self->tar, error)) > 0) {
    abx__job_progress(self->job, "unpacking the image", self->size, 0, "bytes");
    rc = add_entry(self, error);
  }
  abx__tar_close(&self->tar);
  if (rc == 0) rc = add_early_links(self, error);
  if (rc == 0 || rc == ABX_ECANCELED || !error) return rc;
  return abx__fail(error, rc, "layer %zu: %s", self->tree.layer, error->text);
}

int abx__layers_flatten(abx__job *job, const char *const *paths, size_t count, const char *disk,
                        abx__error *error) {
  flattening *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->job = job;
  abx__tree_init(&self->tree);
  /* The size allows for the unused part of each file's last block. The disk is sparse. */
  int rc = abx__ext4_create(disk, ABX__MAX_IMAGE_SIZE + ABX__MAX_IMAGE_SIZE / 4,
                            &self->tree.root.attributes, &self->disk, error);
  for (size_t i = 0; rc == 0 && i < count; i++) rc = apply_layer(self, paths[i], error);
  if (rc == 0) rc = abx__tree_write(&self->tree, self->disk, error);
  if (rc == 0) rc = abx__ext4_finish(self->disk, error);
  abx__ext4_free(self->disk);
  abx__tree_free(&self->tree);
  abx__buf_free(&self->early_links);
  free(self);
  return rc;
}
