/* Frees the parts of a pack that nothing refers to. */
#include "workspace/sets/pack_space.h"
#include "os/range_lock.h"
#include "os/sparse.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel keeps a file's locks in a list, so a reader does not split its lock for less. */
enum { BLOCK = 4096, SMALLEST_RELEASED = 256 << 10 };

typedef struct range {
  uint64_t start, end;
} range;

static abx__byte_range bytes_of(range part) {
  return (abx__byte_range){part.start, part.end - part.start};
}

void abx__pack_note_used(abx__buf *used, int pack, const abx__table *table) {
  for (size_t i = 0; i < table->count; i++) {
    const abx__content *content = &table->entries[i].content;
    range place = {content->offset, content->offset + content->stored};
    if (content->mode && content->fd == pack) abx__buf_add(used, &place, sizeof place);
  }
}

static int by_start(const void *a, const void *b) {
  uint64_t left = ((const range *)a)->start, right = ((const range *)b)->start;
  return (left > right) - (left < right);
}

/* Appends the parts of `whole` that are not in `used`, and gives their number. */
static size_t find_gaps(range whole, abx__buf *used, abx__buf *gaps) {
  abx__buf_add(used, &(range){whole.end, whole.end}, sizeof(range));
  if (used->bad) return 0;
  range *places = (void *)used->data;
  size_t count = used->len / sizeof *places;
  qsort(places, count, sizeof *places, by_start);
  for (size_t i = 0; i < count && whole.start < whole.end; i++) {
    range gap = {whole.start, ABX__MIN(places[i].start, whole.end)};
    if (gap.start < gap.end) abx__buf_add(gaps, &gap, sizeof gap);
    if (places[i].end > whole.start) whole.start = places[i].end;
  }
  return gaps->len / sizeof(range);
}

int abx__pack_hold(int pack, abx__error *error) {
  if (abx__range_lock(pack, ABX__SHARED_LOCK, (abx__byte_range){0, INT64_MAX}) == 0) return 0;
  return abx__fail_errno(error, "cannot lock the box's store");
}

void abx__pack_hold_only(int pack, const abx__table *const tables[], size_t count) {
  abx__buf used = {0}, gaps = {0};
  for (size_t i = 0; i < count; i++) abx__pack_note_used(&used, pack, tables[i]);
  size_t gap_count = find_gaps((range){0, INT64_MAX}, &used, &gaps);
  const range *gap = (void *)gaps.data;
  for (size_t i = 0; i < gap_count; i++) {
    if (gap[i].end - gap[i].start >= SMALLEST_RELEASED)
      abx__range_lock(pack, ABX__UNLOCKED, bytes_of(gap[i]));
  }
  abx__buf_free(&used);
  abx__buf_free(&gaps);
}

static range whole_blocks(range part) {
  return (range){(part.start + BLOCK - 1) / BLOCK * BLOCK, part.end / BLOCK * BLOCK};
}

static bool takes_space(int pack, range part) {
  part = whole_blocks(part);
  off_t data = part.start < part.end ? lseek(pack, (off_t)part.start, SEEK_DATA) : -1;
  return data >= 0 && (uint64_t)data < part.end;
}

/* A reader that takes its lock after this check finds only tables that do not refer to `part`. */
static void free_unless_held(int pack, range part) {
  for (part = whole_blocks(part); part.start < part.end; part = whole_blocks(part)) {
    abx__byte_range held;
    int locked = abx__range_is_locked(pack, bytes_of(part), &held);
    if (locked == 0) abx__punch_hole(pack, part.start, part.end - part.start);
    if (locked <= 0) return;
    free_unless_held(pack, (range){part.start, held.start});
    part.start = held.len ? held.start + held.len : part.end;
  }
}

void abx__pack_free_unused(int pack, uint64_t start, abx__buf *used, int (*flush)(const void *user),
                           const void *user) {
  struct stat status;
  if (fstat(pack, &status) != 0) return;
  abx__buf gaps = {0};
  size_t count = find_gaps((range){start, (uint64_t)status.st_size}, used, &gaps);
  const range *gap = (void *)gaps.data;
  bool flushed = false;
  for (size_t i = 0; i < count; i++) {
    if (!takes_space(pack, gap[i])) continue;
    if (!flushed && flush(user) < 0) break;
    flushed = true;
    free_unless_held(pack, gap[i]);
  }
  abx__buf_free(&gaps);
}
