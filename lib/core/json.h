/* Declares the helpers for JSON values. An abx_value is a jansson tree whose strings may hold any
 * bytes. Make a string that might not be UTF-8 (a path, guest text) with abx__json_text() or
 * abx__json_bytes(), since json_string() and json_pack's "s" refuse it, and never use one as a
 * key. */
#pragma once

#include <jansson.h>

#include "core/buf.h"

static inline json_t *abx__json_of(const abx_value *value) { return (json_t *)value; }
static inline abx_value *abx__value_of(const json_t *json) { return (abx_value *)json; }

/* JSON null for NULL. */
json_t *abx__json_text(const char *text);
json_t *abx__json_bytes(const void *data, size_t len);

/* Members of a map, which may be NULL. A string is NULL when it is missing or has an inner NUL. */
const char *abx__json_string(const json_t *map, const char *key);
int64_t abx__json_int(const json_t *map, const char *key, int64_t otherwise);
bool abx__json_bool(const json_t *map, const char *key);
const char *abx__json_string_or_empty(const json_t *map, const char *key);
/* Leaves the map alone if `text` is NULL or empty. */
void abx__json_set_text(json_t *map, const char *key, const char *text);
/* Leaves the map alone if memory runs out. */
void abx__json_set_number(json_t *map, const char *key, uint64_t number);

bool abx__json_contains(const json_t *list, const json_t *value);

/* Appends one line, without its end; see abx_value_to_json(). */
void abx__json_dump(abx__buf *out, const json_t *json, bool lossless);
json_t *abx__json_parse(const void *text, size_t len, abx__error *error);
/* The same, but a map must not have a key twice. */
json_t *abx__json_parse_strictly(const void *text, size_t len, abx__error *error);

/* A stored map, with its format's version under "version". Loading refuses a newer one. */
int abx__json_save(const char *path, json_t *map, int version, bool durable, abx__error *error);
int abx__json_load(const char *path, int newest_version, json_t **out, abx__error *error);

/* Refuses a caller's value that failed to build; see abx_value_error(). */
int abx__json_check_built(const json_t *options, abx__error *error);
/* Does that, and checks `options` against a shape such as "name:string force:bool paths:list
 * set:string!", where ! marks a required key. Types: bool, int, string, bytes, list (of strings),
 * array, map, any. */
int abx__json_check(const json_t *options, const char *shape, abx__error *error);

/* The keys of a shape. A type keeps its !, and the strings point into `words`. */
typedef struct abx__shape {
  const char *names[64], *types[64];
  size_t count;
  char words[1024];
} abx__shape;

void abx__shape_parse(const char *shape, abx__shape *out);
