/* Compares texts by lines, in a helper, lib/helper/diff.c. Blocking.
 *
 * Each thread that compares has one helper, which ends with the thread. Its edits are checked
 * against the texts, so a helper that was taken over can neither hide a change nor add one. */
#pragma once

#include "wire/call.h"

enum {
  /* u8 whether it is for reading; the old text; the new. Answered by the abx__edit, as they are. */
  ABX__COMPARE_EDITS = ABX__CALL_FIRST_KIND,
  /* u32 old texts, u32 new texts; each text. Answered by a u8 for each pair. */
  ABX__COMPARE_LIKENESS,
};

/* Borrows its text, which is at most ABX__TEXT_MAX long. Free `starts`. */
typedef struct abx__lines {
  const uint8_t *text;
  uint32_t count;
  uint32_t *starts; /* and then the text's length */
} abx__lines;

int abx__lines_of(const abx__buf *text, abx__lines *out, abx__error *error);
/* The bytes of the lines from `first` up to `end`. */
abx__cur abx__lines_span(const abx__lines *lines, uint32_t first, uint32_t end);

/* The old lines from `old_start` up to `old_end` give way to the new. They count from 0. */
typedef struct abx__edit {
  uint32_t old_start, old_end, new_start, new_end;
} abx__edit;

/* Whether they are in order, and all that they leave out is the same in both texts. No I/O. */
bool abx__edits_are_true(const abx__edit *edits, size_t count, const abx__lines *old,
                         const abx__lines *new);
/* Fills `edits`, which is empty. `for_reading` moves them to suit the indentation, as `git diff`
 * does. */
int abx__find_edits(const abx__lines *old, const abx__lines *new, bool for_reading, abx__buf *edits,
                    abx__error *error);

/* Fills the text of number `index`, or leaves it empty. The old ones come first. */
typedef int (*abx__text_source)(void *user, size_t index, abx__buf *text, abx__error *error);
/* Fills `scores`: for each old text in turn, how like each new one it is, in percent. */
int abx__find_likeness(size_t old_count, size_t new_count, abx__text_source load, void *user,
                       abx__buf *scores, abx__error *error);
