/* Keeps an image's file names in memory while its layers are applied, and then writes its
 * folders. */
#include "image/layer_tree.h"

#include <search.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"

enum { MAX_LINKS_FOLLOWED = 40, MAX_DEPTH = 512 };

static int compare(const void *a, const void *b) {
  return strcmp(((const abx__tree_node *)a)->name, ((const abx__tree_node *)b)->name);
}

void abx__tree_init(abx__tree *tree) {
  *tree = (abx__tree){.root = {.name = "", .parent = &tree->root, .attributes.mode = 0755}};
}

static void free_node(void *item) {
  abx__tree_node *node = item;
  if (node->file) node->file->names--;
  tdestroy(node->children, free_node);
  free(node->xattrs);
  free(node);
}

void abx__tree_free(abx__tree *tree) {
  tdestroy(tree->root.children, free_node);
  free(tree->root.xattrs);
  for (abx__tree_file *file = tree->files, *next; file; file = next) {
    next = file->next;
    free(file);
  }
}

abx__tree_node *abx__tree_child(const abx__tree_node *folder, const char *name) {
  abx__tree_node *const *found = tfind(&(abx__tree_node){.name = name}, &folder->children, compare);
  return found ? *found : NULL;
}

static void remove_node(abx__tree_node *node) {
  tdelete(node, &node->parent->children, compare);
  free_node(node);
}

abx__tree_file *abx__tree_new_file(abx__tree *tree, uint32_t inode, const char *target) {
  abx__tree_file *file = malloc(sizeof *file + strlen(target) + 1);
  if (!file) return NULL;
  *file = (abx__tree_file){.inode = inode, .next = tree->files};
  memcpy(file->target, target, strlen(target) + 1);
  return tree->files = file;
}

static int add_node(abx__tree *tree, abx__tree_node *folder, const char *name, abx__tree_file *file,
                    abx__tree_node **out, abx__error *error) {
  size_t depth = 0;
  for (const abx__tree_node *above = folder; above != &tree->root; above = above->parent) depth++;
  if (depth >= MAX_DEPTH || ++tree->node_count > ABX__TREE_MAX_NODES)
    return abx__fail(error, ABX_ELIMIT, "the image has more than %d files or %d levels of folders",
                     ABX__TREE_MAX_NODES, MAX_DEPTH);
  abx__tree_node *node = malloc(sizeof *node + strlen(name) + 1);
  if (!node) return abx__fail_memory(error);
  *node = (abx__tree_node){.name = memcpy(node + 1, name, strlen(name) + 1),
                           .parent = folder,
                           .file = file,
                           .attributes.mode = 0755};
  if (!tsearch(node, &folder->children, compare)) {
    free(node);
    return abx__fail_memory(error);
  }
  if (file) file->names++;
  *out = node;
  return 0;
}

int abx__tree_put(abx__tree *tree, abx__tree_node *folder, const char *name, abx__tree_file *file,
                  abx__tree_node **out, abx__error *error) {
  abx__tree_node *node = abx__tree_child(folder, name);
  if (node && (file || node->file)) {
    remove_node(node);
    node = NULL;
  }
  if (!node) ABX__TRY(add_node(tree, folder, name, file, &node, error));
  *out = node;
  for (; node && node->layer != tree->layer; node = node->parent) node->layer = tree->layer;
  return 0;
}

/* Takes the next component that is not "." off `*rest`. False at the end, or if it is too long. */
static bool next_component(const char **rest, char name[256]) {
  for (;;) {
    *rest += strspn(*rest, "/");
    size_t len = strcspn(*rest, "/");
    if (len == 0 || len > 255) return false;
    memcpy(name, *rest, len);
    name[len] = 0;
    *rest += len;
    if (strcmp(name, ".") != 0) return true;
  }
}

typedef struct walk {
  abx__tree *tree;
  abx__tree_node *at; /* NULL once it has left what exists */
  bool create;
  int links;
} walk;

static int fail_too_long(const char *path, abx__error *error) {
  return abx__fail(error, ABX_ELIMIT, "a name is over 255 bytes long: %s", ABX__SHOWN(path));
}

static int enter(walk *self, const char *name, abx__error *error) {
  if (!self->at) return 0;
  abx__tree_node *next = strcmp(name, "..") ? abx__tree_child(self->at, name) : self->at->parent;
  if (next && next->file && next->file->target[0]) {
    const char *rest = next->file->target;
    char part[256];
    if (++self->links > MAX_LINKS_FOLLOWED)
      return abx__fail(error, ABX_EPROTO, "the link '%s' leads in a circle", ABX__SHOWN(name));
    if (rest[0] == '/') self->at = &self->tree->root;
    while (next_component(&rest, part)) ABX__TRY(enter(self, part, error));
    return *rest ? fail_too_long(rest, error) : 0;
  }
  if (next && !next->file)
    self->at = next;
  else if (!self->create || abx__starts_with(name, ABX__WHITEOUT))
    self->at = NULL;
  else
    return abx__tree_put(self->tree, self->at, name, NULL, &self->at, error);
  return 0;
}

int abx__tree_parent(abx__tree *tree, const char *path, bool create, abx__tree_node **out,
                     char name[256], abx__error *error) {
  walk self = {.tree = tree, .at = &tree->root, .create = create};
  char next[256];
  name[0] = 0;
  for (const char *rest = path;;) {
    if (!next_component(&rest, next)) {
      if (*rest) return fail_too_long(path, error);
      break;
    }
    if (name[0]) ABX__TRY(enter(&self, name, error));
    memcpy(name, next, strlen(next) + 1);
  }
  if (strcmp(name, "..") == 0)
    return abx__fail(error, ABX_EPROTO, "'%s' names no file", ABX__SHOWN(path));
  *out = self.at;
  return 0;
}

/* A tree may not change under twalk_r(), so callers go through a list of its nodes. */
static void collect(const void *slot, VISIT when, void *list) {
  if (when == postorder || when == leaf) abx__buf_add(list, slot, sizeof(void *));
}

static abx__tree_node *take_child(abx__cur *children) {
  void *child = NULL;
  const uint8_t *slot = abx__cur_take(children, sizeof child);
  if (slot) memcpy(&child, slot, sizeof child);
  return child;
}

void abx__tree_white_out(abx__tree *tree, abx__tree_node *node, bool keep_self) {
  if (!keep_self && node->layer != tree->layer) {
    remove_node(node);
    return;
  }
  abx__buf list = {0};
  twalk_r(node->children, collect, &list);
  if (list.bad) tree->node_count = SIZE_MAX / 2; /* fails the write */
  abx__cur children = abx__cur_of(list.data, list.len);
  for (abx__tree_node *child; (child = take_child(&children));)
    abx__tree_white_out(tree, child, false);
  abx__buf_free(&list);
}

static int write_folder(const abx__tree_node *folder, uint32_t inode, abx__ext4 *disk,
                        abx__error *error) {
  for (abx__cur xattrs = abx__cur_of(folder->xattrs, folder->xattrs_len); xattrs.left;) {
    const char *name = abx__cur_string(&xattrs);
    abx__cur value = abx__cur_blob(&xattrs);
    ABX__TRY(abx__ext4_xattr(disk, inode, name, value.at, value.left, error));
  }
  abx__buf list = {0};
  twalk_r(folder->children, collect, &list);
  int rc = list.bad ? abx__fail_memory(error) : 0;
  abx__cur children = abx__cur_of(list.data, list.len);
  for (abx__tree_node *child; rc == 0 && (child = take_child(&children));) {
    uint32_t made = 0;
    rc = child->file ? abx__ext4_hard_link(disk, inode, child->name, child->file->inode, error)
                     : abx__ext4_folder(disk, inode, child->name, &child->attributes, &made, error);
    if (rc == 0 && made) rc = write_folder(child, made, disk, error);
  }
  abx__buf_free(&list);
  return rc;
}

int abx__tree_write(abx__tree *tree, abx__ext4 *disk, abx__error *error) {
  if (tree->node_count > ABX__TREE_MAX_NODES) return abx__fail_memory(error);
  for (const abx__tree_file *file = tree->files; file; file = file->next) {
    if (!file->names) ABX__TRY(abx__ext4_discard(disk, file->inode, error));
  }
  return write_folder(&tree->root, ABX__EXT4_ROOT, disk, error);
}
