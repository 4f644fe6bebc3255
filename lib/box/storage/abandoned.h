/* Reclaims the boxes that closing would have discarded, had their owner not been killed first. */
#pragma once

#include "box/box.h"

/* Blocking. A list of {name, size}. With `unchecked`, it leaves out those that held work when they
 * were last checked and have not been used since. */
int abx__abandoned_list(const abx_ctx *ctx, bool unchecked, json_t **out, abx__error *error);

typedef struct abx__reclaim_spec {
  bool dry_run, unchecked;
  int64_t before_ms; /* only those last used by then */
  /* Once, with those of abx__abandoned_list() that were removed. The list is borrowed. */
  void (*done)(void *user, json_t *removed);
  void *user;
} abx__reclaim_spec;

/* Removes those that hold no work, one at a time. `*out` is good until `done`. */
typedef struct abx__reclaim abx__reclaim;
int abx__reclaim_start(abx_ctx *ctx, const abx__reclaim_spec *spec, abx__reclaim **out,
                       abx__error *error);
/* It ends after the box that it is at, and `done` is not called. */
void abx__reclaim_leave(abx__reclaim *reclaim);
