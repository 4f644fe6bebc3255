/* Declares lists of files in path order, as a store keeps them. */
#pragma once

#include "workspace/file/content.h"

typedef struct abx__file_entry {
  const char *path;
  abx__content content; /* absent in a table that lies over another: the file is gone */
  /* Of that side's file when it had this content; see wire/transfer.h. */
  uint64_t guest_stamp, host_stamp;
} abx__file_entry;

/* Zero it to start. A failure to grow sticks, and shows in abx__table_check(). */
typedef struct abx__table {
  abx__file_entry *entries;
  size_t count;
  abx__buf memory, owned;
} abx__table;

/* Borrows the path, unless `copy_path`. */
void abx__table_add(abx__table *table, const abx__file_entry *entry, bool copy_path);
int abx__table_check(const abx__table *table, abx__error *error);
/* Of entries with one path, it keeps the one that was added last. */
void abx__table_sort(abx__table *table);
void abx__table_free(abx__table *table);

/* The index of the first entry that is not before `path`. */
size_t abx__table_seek(const abx__table *table, const char *path);
const abx__file_entry *abx__table_find(const abx__table *table, const char *path);

/* Goes through up to three tables together. Each step gives the next path that any of them has, and
 * sets found[i] to table i's entry for it, or NULL. It gives NULL at the end. */
typedef struct abx__join {
  const abx__table *tables[3];
  const abx__file_entry *found[3];
  size_t next[3];
} abx__join;
const char *abx__join_step(abx__join *join);

/* Contents lie in the store's pack, which is `pack_fd`, or in a set's own file. Decoding borrows
 * the paths from `from`. */
void abx__table_encode(const abx__table *table, int pack_fd, abx__buf *out);
int abx__table_decode(abx__table *table, abx__cur *from, int pack_fd, int own_fd,
                      abx__error *error);
