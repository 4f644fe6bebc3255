/* Declares the kinds of value that the schema is made of. Each reader checks a value and returns a
 * new one in the shape of the settings; or NULL, with the error set, or left as it is if memory ran
 * out. */
#pragma once

#include "policy/load/layer.h"

typedef struct abx__reading {
  abx__layer *layer;
  const char *user_home;
  abx__error *error;
} abx__reading;

/* A value, and where it stands. */
typedef struct abx__item {
  const abx__reading *reading;
  const abx__place *place;
  json_t *value;
} abx__item;

typedef json_t *abx__reader(abx__item item);

typedef struct abx__field {
  const char *name; /* "1" for a positional item; NULL ends the list */
  abx__reader *read;
  bool is_list; /* of what `read` reads */
} abx__field;

json_t *abx__item_refuse(abx__item item, const char *format, ...) ABX__PRINTF(2, 3);
/* "must be WANTED, not a number". */
json_t *abx__item_expect(abx__item item, const char *wanted);
/* NULL, with no error, unless it is a string without a NUL. */
const char *abx__item_text(abx__item item);

json_t *abx__read_list(abx__item item, abx__reader *read);
json_t *abx__read_map(abx__item item, abx__reader *read_key, abx__reader *read);
json_t *abx__read_record(abx__item item, const abx__field *fields);
json_t *abx__read_integer(abx__item item, int64_t least, int64_t most);
json_t *abx__read_size_from(abx__item item, int64_t least);
json_t *abx__read_allowed_path(abx__item item);

abx__reader abx__read_bool, abx__read_string, abx__read_word, abx__read_bytes, abx__read_size,
    abx__read_duration, abx__read_host_path, abx__read_guest_path;

/* In rule_values.c. A rule becomes a map like abx__rule_source()'s. */
abx__reader abx__read_allow, abx__read_deny, abx__read_secret_host;
/* In body_values.c. */
abx__reader abx__read_body_limits, abx__read_ssh_remote, abx__read_git_setting;
/* In model_formats.c. */
abx__reader abx__read_model_formats;
