/* Merges two sets of edits to a text file. */
#include "workspace/diff/merge.h"

#include <git2.h>

#include "workspace/file/beneath.h"
#include "workspace/git/libgit.h"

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

static git_merge_file_input input_of(const abx__buf *side) {
  return (git_merge_file_input){.version = GIT_MERGE_FILE_INPUT_VERSION,
                                .ptr = side->len ? (const char *)side->data : "",
                                .size = side->len};
}

static int merge_texts(const abx__buf texts[3], abx__buf *out, abx__error *error) {
  git_merge_file_input sides[] = {input_of(&texts[0]), input_of(&texts[1]), input_of(&texts[2])};
  git_merge_file_result result = {0};
  int rc = git_merge_file(&result, &sides[0], &sides[1], &sides[2], NULL);
  bool clean = rc == 0 && result.automergeable;
  if (clean && result.len) abx__buf_add(out, result.ptr, result.len);
  git_merge_file_result_free(&result);
  return rc < 0 || out->bad ? abx__fail_memory(error) : clean;
}

int abx__merge(const abx__content *base, const abx__content *ours, const abx__content *theirs,
               abx__buf *out, abx__error *error) {
  ABX__TRY(abx__git_start(error));
  const abx__content *sides[] = {base, ours, theirs};
  abx__buf texts[3] = {0};
  int rc = 1;
  for (size_t i = 0; rc == 1 && i < 3; i++)
    rc = sides[i]->mode == ABX__MODE_LINK ? 0 : abx__load_text(sides[i], &texts[i], error);
  if (rc == 1) rc = merge_texts(texts, out, error);
  for (size_t i = 0; i < 3; i++) abx__buf_free(&texts[i]);
  return rc;
}
