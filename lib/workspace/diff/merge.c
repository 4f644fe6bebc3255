/* Merges two sets of edits to a text file. */
#include "workspace/diff/merge.h"

#include "workspace/diff/hunks.h"
#include "workspace/file/beneath.h"

/* As git decides it: binary content has a NUL among its first bytes. */
enum { SNIFF_SIZE = 8000 };

int abx__load_text(const abx__content *content, abx__buf *out, abx__error *error) {
  if (content->size > ABX__TEXT_MAX) return 0;
  ABX__TRY(abx__content_head(content, ABX__TEXT_MAX, out, error));
  size_t lines = 0;
  for (size_t i = 0; i < out->len; i++) lines += out->data[i] == '\n';
  return lines <= ABX__TEXT_MAX_LINES &&
         !memchr(out->data, 0, ABX__MIN(out->len, (size_t)SNIFF_SIZE));
}

/* One side's way through its edits. */
typedef struct side {
  abx__text_diff diff;
  size_t next;
  uint32_t old_at, new_at; /* where its last edit ended */
} side;

static uint32_t next_start(const side *self) {
  return self->next < self->diff.count ? self->diff.edits[self->next].old_start : UINT32_MAX;
}

/* Where a line of the base is on this side. No edit that is still to come is before it. */
static uint32_t line_on(const side *self, uint32_t line) {
  return self->new_at + (line - self->old_at);
}

/* As in git, edits that overlap or touch form one region, which both sides may change only alike.
 * Appends the base from `*at`, and then the next region. False for a conflict. */
static bool merge_region(side sides[2], uint32_t *at, abx__buf *out) {
  uint32_t start = ABX__MIN(next_start(&sides[0]), next_start(&sides[1])), end = start;
  uint32_t firsts[] = {line_on(&sides[0], start), line_on(&sides[1], start)};
  bool changed[2] = {false, false};
  while (next_start(&sides[0]) <= end || next_start(&sides[1]) <= end) {
    size_t i = next_start(&sides[0]) <= end ? 0 : 1;
    const abx__edit *edit = &sides[i].diff.edits[sides[i].next++];
    sides[i].old_at = edit->old_end;
    sides[i].new_at = edit->new_end;
    changed[i] = true;
    if (edit->old_end > end) end = edit->old_end;
  }
  abx__cur kept = abx__lines_span(&sides[0].diff.old, *at, start), texts[2];
  for (size_t i = 0; i < 2; i++)
    texts[i] = abx__lines_span(&sides[i].diff.new, firsts[i], line_on(&sides[i], end));
  abx__cur taken = changed[0] ? texts[0] : texts[1];
  abx__buf_add(out, kept.at, kept.left);
  abx__buf_add(out, taken.at, taken.left);
  *at = end;
  return !changed[0] || !changed[1] ||
         (texts[0].left == texts[1].left && memcmp(texts[0].at, texts[1].at, texts[0].left) == 0);
}

/* The merge is made here from checked edits, so it holds only what one of the sides holds. */
static int merge_texts(const abx__buf texts[3], abx__buf *out, abx__error *error) {
  side sides[2] = {0};
  abx__buf merged = {0};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < 2; i++)
    rc = abx__text_diff_make(&texts[0], &texts[i + 1], false, &sides[i].diff, error);
  bool clean = rc == 0;
  uint32_t at = 0;
  while (clean && ABX__MIN(next_start(&sides[0]), next_start(&sides[1])) != UINT32_MAX)
    clean = merge_region(sides, &at, &merged);
  if (clean) {
    abx__cur rest = abx__lines_span(&sides[0].diff.old, at, sides[0].diff.old.count);
    abx__buf_add(&merged, rest.at, rest.left);
    if (merged.len) abx__buf_add(out, merged.data, merged.len);
  }
  if (merged.bad || out->bad) rc = abx__fail_memory(error);
  for (size_t i = 0; i < 2; i++) abx__text_diff_free(&sides[i].diff);
  abx__buf_free(&merged);
  return rc < 0 ? rc : clean;
}

int abx__merge(const abx__content *base, const abx__content *ours, const abx__content *theirs,
               abx__buf *out, abx__error *error) {
  const abx__content *sides[] = {base, ours, theirs};
  abx__buf texts[3] = {0};
  int rc = 1;
  for (size_t i = 0; rc == 1 && i < 3; i++)
    rc = sides[i]->mode == ABX__MODE_LINK ? 0 : abx__load_text(sides[i], &texts[i], error);
  if (rc == 1) rc = merge_texts(texts, out, error);
  for (size_t i = 0; i < 3; i++) abx__buf_free(&texts[i]);
  return rc;
}
