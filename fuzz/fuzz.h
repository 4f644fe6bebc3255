/* Declares what the fuzzers share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

#define require(truth) ((truth) ? (void)0 : fail_at(#truth, __FILE__, __LINE__))

static inline _Noreturn void fail_at(const char *text, const char *file, int line) {
  fprintf(stderr, "%s:%d: it is not true that %s\n", file, line, text);
  abort();
}

/* Whether a terminal would show all of it, and act on none. */
static inline bool is_printable(const char *text) {
  for (size_t len = strlen(text), width; len; text += width, len -= width) {
    uint32_t point;
    width = abx__utf8_decode((const uint8_t *)text, len, &point);
    if (!width || abx__is_invisible(point)) return false;
  }
  return true;
}

/* Whether a call worked. One that did not must say why, in words that are safe to print. */
static inline bool worked(int rc, const abx__error *error) {
  if (rc >= 0) return true;
  if (getenv("FUZZ_VERBOSE")) fprintf(stderr, "%s\n", error->text);
  require(error->text[0] && is_printable(error->text));
  return false;
}

static inline bool holds(const abx__buf *buf, const void *data, size_t len) {
  return !buf->bad && buf->len == len && (!len || memcmp(buf->data, data, len) == 0);
}

/* Takes what precedes `mark`, and the mark; or else all that is left. */
static inline abx__cur take_until(abx__cur *input, const char *mark) {
  const uint8_t *found = memmem(input->at, input->left, mark, strlen(mark));
  abx__cur part = abx__cur_sub(input, found ? (size_t)(found - input->at) : input->left);
  if (found) abx__cur_take(input, strlen(mark));
  return part;
}

/* Up to its first NUL, for free(). */
static inline char *text_of(abx__cur bytes) { return strndup((const char *)bytes.at, bytes.left); }

static inline const char *scratch_folder(void);
static inline void remove_scratch_folder(void) { abx__remove_tree(scratch_folder(), NULL); }

/* In memory where that is possible. It lasts until the process ends. */
static inline const char *scratch_folder(void) {
  static char in_memory[] = "/dev/shm/abx-fuzz-XXXXXX", on_disk[] = "/tmp/abx-fuzz-XXXXXX", *folder;
  if (folder) return folder;
  if (!(folder = mkdtemp(in_memory))) folder = mkdtemp(on_disk);
  require(folder && atexit(remove_scratch_folder) == 0);
  return folder;
}

/* It lives until the end of the enclosing block. */
#define scratch_path(name) scratch_path_into((char[PATH_MAX]){0}, name)

static inline const char *scratch_path_into(char out[PATH_MAX], const char *name) {
  require(abx__path(out, NULL, "%s/%s", scratch_folder(), name) == 0);
  return out;
}
