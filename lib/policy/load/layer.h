/* Declares one layer of a policy, as it is turned from text into a checked table. Blocking; any one
 * thread. */
#pragma once

#include "core/list.h"
#include "policy/lua/sandbox.h"
#include "policy/policy.h"

enum { ABX__MAX_POLICY_SIZE = 4 << 20, ABX__MAX_NESTING = 12, ABX__EMBEDDER = -1 };

typedef struct abx__layer {
  abx__node node;
  char *origin; /* its name in messages */
  char *base;   /* the folder that its relative paths start at */
  bool built_in, saved;
  bool lent;        /* to a set-up's policy by the box's own: it grants nothing, and its hooks only
                       restrict */
  bool from_text;   /* made by abx_config_set(), so numbers and booleans may be strings */
  bool unknown_key; /* abx__layer_check() failed for a key, and not for its value */
  abx__buf source;  /* its Lua, as UTF-8; empty if it came as a table */
  json_t *lines;    /* see abx__layer_line() */
  json_t *table;    /* checked, in the shape of the settings */
  char *proxy;      /* with its password, which `table` hides */
  json_t *file;     /* see abx__policy_file_read(); NULL if it is not one */
  json_t *parameters;      /* of a profile, or NULL */
  struct abx__layer *user; /* the layer that gave them, and where; only while it loads */
  const struct abx__place *used_at;
  struct abx__lookup *lookup; /* set only while a built-in profile runs */
  /* References in the Lua registry, or ABX__EMBEDDER; 0: none. */
  int hooks[ABX__HOOK_COUNT];
  int finish; /* a built-in profile's function of the merged settings, or 0 */
} abx__layer;

/* A position in a layer's table: a chain of keys, innermost first. NULL is the table itself. */
typedef struct abx__place {
  const struct abx__place *parent;
  const char *key; /* NULL: the item `index`, from 1 */
  size_t index;
} abx__place;

extern const char *const abx__hook_names[ABX__HOOK_COUNT];

/* Takes UTF-8 or UTF-16, with or without a byte-order mark. */
int abx__layer_decode(abx__layer *layer, const uint8_t *data, size_t len, abx__error *error);
/* The line of the source that most likely put `value` (which may be NULL) there, or 0. */
int abx__layer_line(abx__layer *layer, const abx__place *place, const json_t *value);
/* A new map whose keys are the names that the source reads as `.name` or `["name"]`. */
json_t *abx__layer_fields(const abx__layer *layer);
/* `declared` maps names to types. If it is NULL, the fields that the source reads stand in. */
int abx__layer_check_parameters(abx__layer *profile, json_t *declared, abx__error *error);
/* Fails with ABX_EPOLICY and "FILE:LINE: KEY.KEY: message". */
int abx__layer_fail(abx__layer *layer, const abx__place *place, const json_t *value,
                    abx__error *error, const char *format, ...) ABX__PRINTF(5, 6);

/* Runs the source, and a function that it returns with `parameters` (NULL: none). Keeps the hooks,
 * and gives the rest of the table, where a function is a null. */
int abx__layer_run(abx__layer *layer, abx__sandbox *sandbox, json_t *parameters, json_t **out,
                   abx__error *error);
/* Calls layer->finish, and gives the table that it returns. */
int abx__layer_finish(abx__layer *layer, abx__sandbox *sandbox, json_t *settings, json_t **out,
                      abx__error *error);
/* Checks `raw` against the schema, and sets layer->table. */
int abx__layer_check(abx__layer *layer, json_t *raw, const char *user_home, abx__error *error);
/* The same for what abx__layer_finish() gave. */
int abx__layer_check_finish(abx__layer *layer, json_t *raw, const char *user_home,
                            abx__error *error);
/* Puts one key of abx_config_set() into a table for abx__layer_check(). */
int abx__layer_set_text(json_t *raw, const char *key, const char *text, abx__error *error);

/* `path` made absolute from `base`, with ~ expanded and "." and empty segments dropped. For free().
 */
char *abx__host_path(const char *path, const char *base, const char *user_home);
