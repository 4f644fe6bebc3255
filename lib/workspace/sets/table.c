/* Reads and writes sorted lists of files. */
#include "workspace/sets/table.h"

#include <stdlib.h>

enum { COMPRESSED = 1, IN_OWN_FILE = 2, HAS_HOLES = 4 };

void abx__table_add(abx__table *table, const abx__file_entry *entry, bool copy_path) {
  abx__file_entry added = *entry;
  if (copy_path) {
    char *copy = strdup(entry->path);
    abx__buf_add(&table->owned, &copy, sizeof copy);
    if (!copy || table->owned.bad) {
      free(copy);
      table->memory.bad = true;
      return;
    }
    added.path = copy;
  }
  abx__buf_add(&table->memory, &added, sizeof added);
  table->entries = (void *)table->memory.data;
  table->count = table->memory.len / sizeof added;
}

int abx__table_check(const abx__table *table, abx__error *error) {
  return table->memory.bad ? abx__fail_memory(error) : 0;
}

static int compare_places(const void *a, const void *b) {
  const abx__file_entry *left = *(abx__file_entry *const *)a, *right = *(abx__file_entry *const *)b;
  int order = strcmp(left->path, right->path);
  return order ? order : (left > right) - (left < right);
}

void abx__table_sort(abx__table *table) {
  abx__file_entry **places = calloc(table->count + 1, sizeof(abx__file_entry *));
  if (!places) {
    table->memory.bad = true;
    return;
  }
  for (size_t i = 0; i < table->count; i++) places[i] = &table->entries[i];
  qsort(places, table->count, sizeof(abx__file_entry *), compare_places);
  abx__table sorted = {.owned = table->owned};
  for (size_t i = 0; i < table->count; i++)
    if (i + 1 == table->count || strcmp(places[i]->path, places[i + 1]->path) != 0)
      abx__table_add(&sorted, places[i], false);
  free(places);
  sorted.memory.bad |= table->memory.bad;
  abx__buf_free(&table->memory);
  *table = sorted;
}

void abx__table_free(abx__table *table) {
  char **paths = (void *)table->owned.data;
  for (size_t i = 0; i < table->owned.len / sizeof *paths; i++) free(paths[i]);
  abx__buf_free(&table->owned);
  abx__buf_free(&table->memory);
  *table = (abx__table){0};
}

size_t abx__table_seek(const abx__table *table, const char *path) {
  size_t low = 0, high = table->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(table->entries[middle].path, path) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

const abx__file_entry *abx__table_find(const abx__table *table, const char *path) {
  size_t at = abx__table_seek(table, path);
  return at < table->count && strcmp(table->entries[at].path, path) == 0 ? &table->entries[at]
                                                                         : NULL;
}

const char *abx__join_step(abx__join *join) {
  const abx__file_entry *least = NULL;
  for (size_t i = 0; i < ABX__COUNT(join->tables); i++) {
    const abx__table *table = join->tables[i];
    join->found[i] = table && join->next[i] < table->count ? &table->entries[join->next[i]] : NULL;
    if (join->found[i] && (!least || strcmp(join->found[i]->path, least->path) < 0))
      least = join->found[i];
  }
  for (size_t i = 0; least && i < ABX__COUNT(join->tables); i++) {
    if (join->found[i] && (join->found[i] == least || !strcmp(join->found[i]->path, least->path)))
      join->next[i]++;
    else
      join->found[i] = NULL;
  }
  return least ? least->path : NULL;
}

void abx__table_encode(const abx__table *table, int pack_fd, abx__buf *out) {
  abx__buf_u64(out, table->count);
  for (size_t i = 0; i < table->count; i++) {
    const abx__file_entry *entry = &table->entries[i];
    const abx__content *content = &entry->content;
    abx__buf_string(out, entry->path);
    abx__buf_u32(out, content->mode);
    if (content->mode == ABX__MODE_ABSENT) continue;
    abx__buf_u8(out, (uint8_t)((content->place == ABX__IN_ZSTD ? COMPRESSED : 0) |
                               (content->fd == pack_fd ? 0 : IN_OWN_FILE) |
                               (content->holes ? HAS_HOLES : 0)));
    const uint64_t numbers[] = {content->size, content->offset, content->stored, entry->guest_stamp,
                                entry->host_stamp};
    for (size_t n = 0; n < ABX__COUNT(numbers); n++) abx__buf_u64(out, numbers[n]);
    if (content->holes) abx__buf_u64(out, content->holes);
  }
}

int abx__table_decode(abx__table *table, abx__cur *from, int pack_fd, int own_fd,
                      abx__error *error) {
  for (uint64_t left = abx__cur_u64(from); left && !from->bad; left--) {
    abx__file_entry entry = {.path = abx__cur_string(from)};
    if ((entry.content.mode = abx__cur_u32(from)) != ABX__MODE_ABSENT) {
      uint8_t flags = abx__cur_u8(from);
      entry.content.place = flags & COMPRESSED ? ABX__IN_ZSTD : ABX__IN_FILE;
      entry.content.fd = flags & IN_OWN_FILE ? own_fd : pack_fd;
      uint64_t *numbers[] = {&entry.content.size, &entry.content.offset, &entry.content.stored,
                             &entry.guest_stamp, &entry.host_stamp};
      for (size_t n = 0; n < ABX__COUNT(numbers); n++) *numbers[n] = abx__cur_u64(from);
      if (flags & HAS_HOLES) entry.content.holes = abx__cur_u64(from);
    }
    abx__table_add(table, &entry, false);
  }
  if (from->bad) return abx__fail(error, ABX_EPROTO, "the box's stored list of files is damaged");
  return abx__table_check(table, error);
}
