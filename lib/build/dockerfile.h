/* Parses a Dockerfile, and expands its words. No I/O. */
#pragma once

#include "core/json.h"

enum { ABX__MAX_DOCKERFILE = 1 << 20, ABX__MAX_INSTRUCTIONS = 4096, ABX__MAX_WORD = 1 << 20 };

/* Gives {escape, steps}. Only ARG comes before the first FROM. A step has:
 *   line      where it starts
 *   name      in upper case
 *   source    all of it, as one line
 *   flags     {name: [value]}, not expanded
 *   text      what follows the flags
 *   words     `text` split, with its quotes; or with `exec` set, the strings of its JSON form
 *   heredocs  [{name, content, expand}]
 * An error starts with "NAME:LINE: ". */
int abx__dockerfile_read(const char *name, const void *text, size_t len, json_t **out,
                         abx__error *error);

/* Splits at blanks outside quotes. NULL when out of memory. */
json_t *abx__dockerfile_split(const char *text, char escape);

typedef struct abx__expansion {
  const json_t *variables; /* a map of strings */
  char escape;
  bool is_heredoc; /* quotes are plain text, as in a shell's here-document */
} abx__expansion;

/* Removes quotes and escapes, and replaces variables. `*out` is a string. */
int abx__dockerfile_expand(const abx__expansion *how, const char *word, json_t **out,
                           abx__error *error);

/* False if `text` is neither true nor false. */
bool abx__dockerfile_truth(const char *text, bool *out);

static inline const char *abx__word_at(const json_t *list, size_t index) {
  return json_string_value(json_array_get(list, index));
}
