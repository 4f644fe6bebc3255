/* Writes the blocks of an ext4 folder. An indexed folder is: the root block, the leaves in the
 * order of their names' hashes, and if the root cannot point to them all, one level of nodes
 * between. */
#include "ext4/folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "core/text.h"

enum {
  BLOCK = ABX__EXT4_BLOCK,
  ENTRY_HEAD = 8,
  DOTS_SIZE = 24,
  ROOT_HEAD = DOTS_SIZE + sizeof(struct ext2_dx_root_info),
  ROOT_LIMIT = (BLOCK - ROOT_HEAD) / sizeof(struct ext2_dx_entry),
  NODE_LIMIT = (BLOCK - ENTRY_HEAD) / sizeof(struct ext2_dx_entry),
};

typedef struct entry {
  const char *name;
  uint32_t inode, hash;
  uint8_t type;
} entry;

void abx__ext4_entry_add(abx__buf *entries, const char *name, uint32_t inode, uint8_t type) {
  abx__buf_u32(entries, inode);
  abx__buf_u8(entries, type);
  abx__buf_string(entries, name);
}

static size_t entry_size(const entry *item) { return (ENTRY_HEAD + strlen(item->name) + 3) & ~3U; }

static void put_entry(uint8_t *at, const entry *item, size_t size) {
  struct {
    uint32_t inode;
    uint16_t size;
    uint8_t name_len, type;
  } head = {item->inode, (uint16_t)size, (uint8_t)strlen(item->name), item->type};
  memcpy(at, &head, ENTRY_HEAD);
  memcpy(at + ENTRY_HEAD, item->name, head.name_len);
}

/* Fills a block from `used` on, its last entry taking the rest. Returns how many fitted. */
static size_t put_entries(uint8_t *block, size_t used, const entry *items, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t size = entry_size(&items[i]);
    bool last = i + 1 == count || used + size + entry_size(&items[i + 1]) > BLOCK;
    put_entry(block + used, &items[i], last ? BLOCK - used : size);
    if (last) return i + 1;
    used += size;
  }
  return 0;
}

/* The first pointer has no hash: the limit and the count take its place. */
static void put_index(uint8_t *at, size_t limit, const struct ext2_dx_entry *items, size_t count) {
  struct ext2_dx_countlimit head = {.limit = (uint16_t)limit, .count = (uint16_t)count};
  memcpy(at, items, count * sizeof *items);
  memcpy(at, &head, sizeof head);
}

static uint8_t *add_block(abx__buf *out) {
  uint8_t *block = abx__buf_reserve(out, BLOCK);
  if (!block) return NULL;
  abx__buf_commit(out, BLOCK);
  return memset(block, 0, BLOCK);
}

/* Appends the leaves and nodes, and completes the root. `index` has room for one for each item. */
static int add_indexed(const entry *items, size_t count, struct ext2_dx_entry *index, abx__buf *out,
                       abx__error *error) {
  size_t leaves = 0, nodes = 0;
  for (size_t at = 0; at < count;) {
    bool continues = at > 0 && items[at].hash == items[at - 1].hash;
    index[leaves++] = (struct ext2_dx_entry){items[at].hash | continues, (__u32)(out->len / BLOCK)};
    uint8_t *block = add_block(out);
    if (!block) return abx__fail_memory(error);
    at += put_entries(block, 0, items + at, count - at);
  }
  for (size_t at = 0; leaves > ROOT_LIMIT && at < leaves; at += NODE_LIMIT) {
    struct ext2_dx_entry node = {index[at].hash, (__u32)(out->len / BLOCK)};
    uint8_t *block = add_block(out);
    if (!block) return abx__fail_memory(error);
    put_entry(block, &(entry){.name = ""}, BLOCK);
    put_index(block + ENTRY_HEAD, NODE_LIMIT, index + at, ABX__MIN(leaves - at, NODE_LIMIT));
    index[nodes++] = node;
  }
  if (nodes > ROOT_LIMIT)
    return abx__fail(error, ABX_ELIMIT, "a folder of %zu entries is too large for a disk", count);
  struct ext2_dx_root_info info = {
      .hash_version = EXT2_HASH_HALF_MD4, .info_length = sizeof info, .indirect_levels = nodes > 0};
  memcpy(out->data + DOTS_SIZE, &info, sizeof info);
  put_index(out->data + ROOT_HEAD, ROOT_LIMIT, index, nodes ? nodes : leaves);
  return 1;
}

static int compare_entries(const void *a, const void *b) {
  const entry *left = a, *right = b;
  if (left->hash != right->hash) return left->hash < right->hash ? -1 : 1;
  return strcmp(left->name, right->name);
}

/* `all` starts with the two dot entries. */
static int lay_out(entry *all, size_t count, abx__buf *out, abx__error *error) {
  entry *items = all + 2;
  size_t total = DOTS_SIZE;
  qsort(items, count, sizeof *items, compare_entries);
  for (size_t i = 0; i < count; i++) {
    if (i > 0 && compare_entries(&items[i - 1], &items[i]) == 0)
      return abx__fail(error, ABX_EEXIST, "\"%s\" is in a folder twice", ABX__SHOWN(items[i].name));
    total += entry_size(&items[i]);
  }
  uint8_t *first = add_block(out);
  if (!first) return abx__fail_memory(error);
  put_entries(first, 0, all, total <= BLOCK ? count + 2 : 2);
  if (total <= BLOCK) return 0;

  struct ext2_dx_entry *index = calloc(count + 1, sizeof *index);
  int rc = index ? add_indexed(items, count, index, out, error) : abx__fail_memory(error);
  free(index);
  return rc;
}

int abx__ext4_folder_blocks(const abx__buf *entries, uint32_t inode, uint32_t parent,
                            const uint32_t hash_seed[4], abx__buf *out, abx__error *error) {
  const entry dots[] = {{".", inode, 0, EXT2_FT_DIR}, {"..", parent, 0, EXT2_FT_DIR}};
  abx__buf all = {0};
  abx__buf_add(&all, dots, sizeof dots);
  for (abx__cur cur = abx__cur_of(entries->data, entries->len); cur.left && !cur.bad;) {
    entry item = {.inode = abx__cur_u32(&cur)};
    item.type = abx__cur_u8(&cur);
    item.name = abx__cur_string(&cur);
    ext2fs_dirhash(EXT2_HASH_HALF_MD4, item.name, (int)strlen(item.name), hash_seed, &item.hash,
                   NULL);
    abx__buf_add(&all, &item, sizeof item);
  }
  int rc = all.bad ? abx__fail_memory(error)
                   : lay_out((void *)all.data, all.len / sizeof(entry) - 2, out, error);
  abx__buf_free(&all);
  return rc;
}
