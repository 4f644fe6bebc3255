/* Keeps the table of FUSE nodes that a guest has looked up. */
#include "mount/nodes.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"

static abx__mount_node **bucket(const abx__mount_nodes *nodes, const abx__mount_node *parent,
                                const char *name) {
  uint64_t hash = 0xcbf29ce484222325U ^ (parent ? parent->number : 0);
  do hash = (hash * 0x100000001b3U) ^ (uint8_t)*name;
  while (*name++);
  return &nodes->buckets[(hash ^ hash >> 29) & (nodes->capacity - 1)];
}

static void link_node(abx__mount_nodes *nodes, abx__mount_node *node) {
  abx__mount_node **head = bucket(nodes, node->parent, node->name);
  node->next_alike = *head;
  *head = node;
}

/* Only when no number is free, or before the free ones are counted afresh. */
static bool grow(abx__mount_nodes *nodes) {
  size_t old = nodes->capacity, capacity = old ? 2 * old : 256;
  abx__mount_node **numbered = calloc(capacity, sizeof(abx__mount_node *));
  abx__mount_node **buckets = calloc(capacity, sizeof(abx__mount_node *));
  uint32_t *free_numbers = calloc(capacity, sizeof *free_numbers);
  if (!numbered || !buckets || !free_numbers) {
    free(numbered);
    free(buckets);
    free(free_numbers);
    return false;
  }
  for (size_t i = 0; i < old; i++) numbered[i] = nodes->numbered[i];
  free(nodes->numbered);
  free(nodes->buckets);
  free(nodes->free_numbers);
  nodes->numbered = numbered;
  nodes->buckets = buckets;
  nodes->free_numbers = free_numbers;
  nodes->capacity = capacity;
  for (size_t i = 0; i < old; i++)
    if (numbered[i]) link_node(nodes, numbered[i]);
  nodes->free_count = 0;
  for (size_t number = capacity; number > old; number--)
    free_numbers[nodes->free_count++] = (uint32_t)number;
  return true;
}

static abx__mount_node *place(abx__mount_nodes *nodes, const abx__mount_node *wanted,
                              const char *name, uint32_t number) {
  size_t size = strlen(name) + 1;
  abx__mount_node *node = calloc(1, sizeof *node + size);
  if (!node) return NULL;
  node->parent = wanted->parent;
  node->vfs_entry = wanted->vfs_entry;
  node->identity = wanted->identity;
  node->type = wanted->type;
  memcpy(node->name, name, size);
  node->number = number;
  nodes->numbered[node->number - 1] = node;
  link_node(nodes, node);
  if (node->parent) node->parent->children++;
  return node;
}

static abx__mount_node *add(abx__mount_nodes *nodes, const abx__mount_node *wanted,
                            const char *name) {
  errno = ENFILE; /* unless an allocation fails */
  if (nodes->capacity - nodes->free_count >= nodes->max) return NULL;
  if (nodes->free_count == 0 && !grow(nodes)) return NULL;
  abx__mount_node *node = place(nodes, wanted, name, nodes->free_numbers[nodes->free_count - 1]);
  if (!node) return NULL;
  nodes->free_count--;
  node->serial = nodes->serial++;
  return node;
}

bool abx__mount_nodes_init(abx__mount_nodes *nodes, const abx__vfs_entry *root, size_t max) {
  *nodes = (abx__mount_nodes){.max = max};
  /* overlayfs stores number and serial on the layer, where they must not match a later run's. */
  if (abx__random(&nodes->serial, sizeof nodes->serial, NULL) < 0) return false;
  return add(nodes, &(abx__mount_node){.vfs_entry = root, .type = S_IFDIR}, "") != NULL;
}

void abx__mount_nodes_free(abx__mount_nodes *nodes) {
  for (size_t i = 0; i < nodes->capacity; i++) free(nodes->numbered[i]);
  free(nodes->numbered);
  free(nodes->buckets);
  free(nodes->free_numbers);
}

abx__mount_node *abx__mount_node_at(const abx__mount_nodes *nodes, uint64_t number) {
  return number >= 1 && number <= nodes->capacity ? nodes->numbered[number - 1] : NULL;
}

static bool is_like(const abx__mount_node *node, const abx__mount_node *wanted, const char *name) {
  return !node->gone && node->parent == wanted->parent && node->type == wanted->type &&
         (node->type == S_IFDIR || abx__same_file(&node->identity, &wanted->identity)) &&
         strcmp(node->name, name) == 0;
}

static void write_node(const abx__mount_node *node, abx__buf *out) {
  abx__buf_u32(out, node->number);
  abx__buf_u32(out, node->parent->number);
  abx__buf_u32(out, node->serial);
  abx__buf_u32(out, node->gone ? 0 : node->type);
  abx__buf_u64(out, node->lookups);
  abx__buf_u64(out, node->identity.device);
  abx__buf_u64(out, node->identity.inode);
  abx__buf_u64(out, node->identity.born);
  abx__buf_string(out, node->name);
}

abx__mount_node *abx__mount_node_hold(abx__mount_nodes *nodes, const abx__mount_node *wanted,
                                      const char *name) {
  abx__mount_node *node = *bucket(nodes, wanted->parent, name);
  while (node && !is_like(node, wanted, name)) node = node->next_alike;
  if (!node) node = add(nodes, wanted, name);
  if (node) node->lookups++;
  if (node && nodes->journal) write_node(node, nodes->journal);
  return node;
}

void abx__mount_node_forget(abx__mount_nodes *nodes, uint64_t number, uint64_t lookups) {
  abx__mount_node *node = abx__mount_node_at(nodes, number);
  if (node && nodes->journal) {
    abx__buf_u32(nodes->journal, node->number);
    abx__buf_u32(nodes->journal, 0);
    abx__buf_u64(nodes->journal, lookups);
  }
  if (node) node->lookups -= ABX__MIN(lookups, node->lookups);
  while (node && node->parent && node->lookups == 0 && node->children == 0) {
    abx__mount_node *parent = node->parent, **slot = bucket(nodes, parent, node->name);
    while (*slot != node) slot = &(*slot)->next_alike;
    *slot = node->next_alike;
    nodes->numbered[node->number - 1] = NULL;
    nodes->free_numbers[nodes->free_count++] = node->number;
    free(node);
    parent->children--;
    node = parent;
  }
}

/* ---- Saving: the next serial, the root's, and then each node after its parent. A journal goes on
 * with nodes that were looked up, and with a parent of 0 for lookups that were forgotten. ---- */

static void save_node(const abx__mount_node *node, bool *saved, abx__buf *out) {
  if (!node->parent || saved[node->number - 1]) return;
  saved[node->number - 1] = true;
  save_node(node->parent, saved, out);
  write_node(node, out);
}

void abx__mount_nodes_save(const abx__mount_nodes *nodes, abx__buf *out) {
  bool *saved = calloc(nodes->capacity, sizeof *saved);
  out->bad |= !saved;
  abx__buf_u32(out, nodes->serial);
  abx__buf_u32(out, nodes->numbered[0]->serial);
  for (size_t i = 0; saved && i < nodes->capacity; i++)
    if (nodes->numbered[i]) save_node(nodes->numbered[i], saved, out);
  free(saved);
}

static uint32_t type_of(const abx__vfs_entry *vfs_entry) {
  if (vfs_entry->kind == ABX__VFS_HIDDEN) return 0;
  return vfs_entry->kind == ABX__VFS_FOLDER ? S_IFDIR
         : vfs_entry->kind == ABX__VFS_LINK ? S_IFLNK
                                            : S_IFREG;
}

/* Whether a lookup could give such a node. What the host has there is checked at each use. */
static bool could_be_found(const abx__mount_node *node) {
  const abx__mount_node *parent = node->parent;
  const char *name = node->name;
  if (parent->gone || parent->type != S_IFDIR || !node->type) return false;
  if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
    return false;
  if (node->vfs_entry) return node->type == type_of(node->vfs_entry);
  return !parent->vfs_entry ||
         (parent->vfs_entry->host && (!parent->vfs_entry->links_only || node->type == S_IFLNK));
}

static bool load_node(abx__mount_nodes *nodes, abx__cur *saved) {
  uint32_t number = abx__cur_u32(saved);
  uint32_t parent = abx__cur_u32(saved);
  if (parent == 0) {
    nodes->free_count = 0; /* they are counted at the end */
    abx__mount_node_forget(nodes, number, abx__cur_u64(saved));
    return !saved->bad;
  }
  abx__mount_node wanted = {.parent = abx__mount_node_at(nodes, parent)};
  wanted.serial = abx__cur_u32(saved);
  wanted.type = abx__cur_u32(saved);
  wanted.lookups = abx__cur_u64(saved);
  wanted.identity.device = abx__cur_u64(saved);
  wanted.identity.inode = abx__cur_u64(saved);
  wanted.identity.born = abx__cur_u64(saved);
  const char *name = abx__cur_string(saved);
  if (saved->bad || !wanted.parent || !number || number > ABX__MOUNT_MAX_NODES) return false;
  abx__mount_node *known = abx__mount_node_at(nodes, number);
  if (known) {
    known->lookups = wanted.lookups;
    return known->parent == wanted.parent && known->serial == wanted.serial;
  }
  if (wanted.serial == nodes->serial) nodes->serial++;
  while (number > nodes->capacity)
    if (!grow(nodes)) return false;
  wanted.vfs_entry = abx__vfs_child(wanted.parent->vfs_entry, name);
  abx__mount_node *node = place(nodes, &wanted, name, number);
  if (!node) return false;
  node->serial = wanted.serial;
  node->lookups = wanted.lookups;
  node->gone = !could_be_found(node);
  return true;
}

bool abx__mount_nodes_load(abx__mount_nodes *nodes, abx__cur saved) {
  nodes->serial = abx__cur_u32(&saved);
  nodes->numbered[0]->serial = abx__cur_u32(&saved);
  while (!abx__cur_done(&saved))
    if (!load_node(nodes, &saved)) return false;
  nodes->free_count = 0;
  for (size_t number = nodes->capacity; number > 0; number--)
    if (!nodes->numbered[number - 1]) nodes->free_numbers[nodes->free_count++] = (uint32_t)number;
  return true;
}
