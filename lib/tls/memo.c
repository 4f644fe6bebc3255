/* Implements a small cache of named blobs that expire. */
#include "tls/memo.h"

#include <stdlib.h>
#include <time.h>

typedef struct entry {
  abx__node node;
  int64_t expires;
  size_t len;
  char bytes[]; /* the blob, then the name */
} entry;

static entry *find(const abx__memo *memo, const char *name) {
  for (abx__node *node = memo->entries.last; node; node = node->previous) {
    entry *item = ABX__OWNER(node, entry, node);
    if (strcmp(item->bytes + item->len, name) == 0) return item;
  }
  return NULL;
}

static void discard(entry *item) {
  if (!item) return;
  abx__list_remove(&item->node);
  explicit_bzero(item->bytes, item->len);
  free(item);
}

abx__cur abx__memo_get(abx__memo *memo, const char *name) {
  entry *item = find(memo, name);
  if (!item || item->expires <= time(NULL)) return abx__cur_of(NULL, 0);
  abx__list_remove(&item->node);
  abx__list_append(&memo->entries, &item->node);
  return abx__cur_of(item->bytes, item->len);
}

void abx__memo_put(abx__memo *memo, const char *name, const void *data, size_t len,
                   int64_t seconds) {
  abx__memo_drop(memo, name);
  if (memo->entries.count >= ABX__MEMO_ENTRIES)
    discard(ABX__OWNER(memo->entries.first, entry, node));
  size_t name_size = strlen(name) + 1;
  entry *item = malloc(sizeof *item + len + name_size);
  if (!item) return;
  item->expires = time(NULL) + seconds;
  item->len = len;
  memcpy(item->bytes, data, len);
  memcpy(item->bytes + len, name, name_size);
  abx__list_append(&memo->entries, &item->node);
}

void abx__memo_drop(abx__memo *memo, const char *name) { discard(find(memo, name)); }

void abx__memo_free(abx__memo *memo) {
  for (abx__node *node; (node = abx__list_pop(&memo->entries));)
    discard(ABX__OWNER(node, entry, node));
}
