/* Makes a change set from what a guest reports. Blocking; one at a time for each store. */
#pragma once

#include "core/job.h"
#include "files/store.h"
#include "files/transfer.h"

typedef struct abx__limits {
  uint64_t files, size, depth;
  uint64_t expansion; /* how many times larger compressed data may become */
} abx__limits;

/* From settings.workspace, with defaults for what it lacks. */
abx__limits abx__limits_of(const json_t *workspace);

typedef struct abx__freeze_spec {
  abx__job *job;
  const char *store;
  /* NULL: go by the latest set, and give ABX_EAGAIN if only the guest can tell. */
  abx__transfer *guest;
  json_t *ignored; /* NULL, or paths that are wanted although the rules leave them out */
  abx__limits limits;
} abx__freeze_spec;

int abx__freeze(const abx__freeze_spec *spec, abx__changeset **out, abx__error *error);

/* ---- Private to freeze.c and receive.c ------------------------------------------------------- */

typedef struct abx__freezer {
  const abx__freeze_spec *spec;
  abx__store store;
  abx__table known; /* what the latest set saw, where it still matters */
  abx__table fresh; /* what the guest has just reported */
  struct abx__pack *pack;
  json_t *new_repositories, *refs;
  abx__error *error;
} abx__freezer;

/* Asks the guest, checks its answer, and fills in `fresh`, `new_repositories` and `refs`. */
int abx__freezer_receive(abx__freezer *freezer);
/* `largest` names the largest file, or is "". */
int abx__check_totals(const abx__limits *limits, uint64_t files, uint64_t bytes,
                      const char *largest, abx__error *error);
/* Passes a file's bytes, `size` at most, to `sink`, which may be NULL. */
int abx__receive_bytes(abx__job *job, abx__transfer *guest, uint64_t size, abx__content_sink sink,
                       void *user, abx__error *error);
