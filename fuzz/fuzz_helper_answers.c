/* Fuzzes what the owner takes from the helpers that unpack and compare. The input is read twice: as
 * a tar member's fields, and as two texts with edits, each number of which is one byte. */
#include <stdlib.h>

#include "image/tar.h"
#include "workspace/diff/hunks.h"

static void take_member(abx__cur fields) {
  abx__tar_entry entry;
  abx__buf header = {0};
  if (!abx__tar_entry_parse(fields, &entry)) return;
  abx__pax_header(&header, &entry);
  if (header.bad || header.len == 0 || header.len % ABX__TAR_BLOCK) abort();
  abx__buf_free(&header);
}

static void add_span(abx__buf *out, const abx__lines *lines, uint32_t first, uint32_t end) {
  abx__cur span = abx__lines_span(lines, first, end);
  abx__buf_add(out, span.at, span.left);
}

/* Edits that pass the check must turn the old text into the new. */
static void check_applies(const abx__text_diff *diff, const abx__buf *new) {
  abx__buf result = {0};
  uint32_t at = 0;
  for (const abx__edit *edit = diff->edits; diff->count && edit < diff->edits + diff->count;
       edit++) {
    add_span(&result, &diff->old, at, edit->old_start);
    add_span(&result, &diff->new, edit->new_start, edit->new_end);
    at = edit->old_end;
  }
  add_span(&result, &diff->old, at, diff->old.count);
  if (result.len != new->len || (new->len &&memcmp(result.data, new->data, new->len) != 0)) abort();
  abx__hunks_write(diff, &result);
  abx__buf_free(&result);
}

static void take_edits(abx__cur input) {
  abx__buf texts[2] = {0};
  abx__text_diff diff = {0};
  for (size_t i = 0; i < 2; i++) {
    abx__cur text = abx__cur_sub(&input, abx__cur_u8(&input));
    abx__buf_add(&texts[i], text.at, text.left);
  }
  for (const uint8_t *at; (at = abx__cur_take(&input, 4)); diff.count++)
    abx__buf_add(&diff.memory, &(abx__edit){at[0], at[1], at[2], at[3]}, sizeof(abx__edit));
  diff.edits = (void *)diff.memory.data;
  if (abx__lines_of(&texts[0], &diff.old, NULL) < 0 ||
      abx__lines_of(&texts[1], &diff.new, NULL) < 0)
    abort();
  if (abx__edits_are_true(diff.edits, diff.count, &diff.old, &diff.new))
    check_applies(&diff, &texts[1]);
  abx__text_diff_free(&diff);
  for (size_t i = 0; i < 2; i++) abx__buf_free(&texts[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  take_member(abx__cur_of(data, len));
  take_edits(abx__cur_of(data, len));
  return 0;
}
