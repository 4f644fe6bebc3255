/* Makes the hunks of a unified diff. */
#include "workspace/diff/hunks.h"

#include <stdlib.h>

#include "core/text.h"

enum { CONTEXT = 3, MAX_HEADING = 80 };

int abx__text_diff_make(const abx__buf *old, const abx__buf *new, bool for_reading,
                        abx__text_diff *out, abx__error *error) {
  *out = (abx__text_diff){0};
  ABX__TRY(abx__lines_of(old, &out->old, error));
  ABX__TRY(abx__lines_of(new, &out->new, error));
  ABX__TRY(abx__find_edits(&out->old, &out->new, for_reading, &out->memory, error));
  out->edits = (void *)out->memory.data;
  out->count = out->memory.len / sizeof *out->edits;
  return 0;
}

void abx__text_diff_free(abx__text_diff *diff) {
  free(diff->old.starts);
  free(diff->new.starts);
  abx__buf_free(&diff->memory);
}

size_t abx__hunk_end(const abx__text_diff *diff, size_t first) {
  size_t end = first + 1;
  while (end < diff->count &&
         diff->edits[end].old_start - diff->edits[end - 1].old_end <= 2 * CONTEXT)
    end++;
  return end;
}

static void add_lines(abx__buf *out, char mark, const abx__lines *lines, uint32_t first,
                      uint32_t end) {
  for (; first < end; first++) {
    abx__cur line = abx__lines_span(lines, first, first + 1);
    abx__buf_u8(out, (uint8_t)mark);
    abx__buf_add(out, line.at, line.left);
    if (line.at[line.left - 1] != '\n') abx__buf_text(out, "\n\\ No newline at end of file\n");
  }
}

static void add_range(abx__buf *out, char mark, uint32_t first, uint32_t end) {
  abx__buf_printf(out, " %c%u", mark, first + (end > first));
  if (end - first != 1) abx__buf_printf(out, ",%u", end - first);
}

/* As git has it: a line that starts as a name does. */
static bool is_heading(abx__cur line) {
  uint8_t letter = *line.at | 0x20;
  return (letter >= 'a' && letter <= 'z') || *line.at == '_' || *line.at == '$';
}

static void add_heading(abx__buf *out, abx__cur line) {
  size_t len = ABX__MIN(line.left, MAX_HEADING), valid = 0;
  while (len && line.at[len - 1] && strchr(" \t\r\n", line.at[len - 1])) len--;
  uint32_t unused;
  for (size_t width = 1; valid < len && width; valid += width)
    width = abx__utf8_decode(line.at + valid, len - valid, &unused);
  if (valid) abx__buf_u8(out, ' ');
  abx__buf_add(out, line.at, valid);
}

void abx__hunks_write(const abx__text_diff *diff, abx__buf *out) {
  abx__cur heading = abx__cur_of(NULL, 0);
  uint32_t searched = 0;
  for (size_t first = 0, end; first < diff->count; first = end) {
    end = abx__hunk_end(diff, first);
    const abx__edit *edit = &diff->edits[first], *last = &diff->edits[end - 1];
    uint32_t before = ABX__MIN(edit->old_start, CONTEXT), at = edit->old_start - before;
    uint32_t after = ABX__MIN(diff->old.count - last->old_end, CONTEXT);
    for (; searched < at; searched++) {
      abx__cur line = abx__lines_span(&diff->old, searched, searched + 1);
      if (is_heading(line)) heading = line;
    }
    abx__buf_text(out, "@@");
    add_range(out, '-', at, last->old_end + after);
    add_range(out, '+', edit->new_start - before, last->new_end + after);
    abx__buf_text(out, " @@");
    add_heading(out, heading);
    abx__buf_u8(out, '\n');
    for (; edit <= last; at = edit->old_end, edit++) {
      add_lines(out, ' ', &diff->old, at, edit->old_start);
      add_lines(out, '-', &diff->old, edit->old_start, edit->old_end);
      add_lines(out, '+', &diff->new, edit->new_start, edit->new_end);
    }
    add_lines(out, ' ', &diff->old, at, at + after);
  }
}
