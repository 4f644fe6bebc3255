/* Makes a change set from what a guest reports. Blocking; one at a time for each store. */
#pragma once

#include "loop/job.h"
#include "policy/settings.h"
#include "wire/transfer.h"
#include "workspace/sets/store.h"

typedef struct abx__freeze_spec {
  abx__job *job;
  const char *store;
  /* NULL: go by the latest set, and give ABX_EAGAIN if only the guest can tell. */
  abx__transfer *guest;
  json_t *named; /* NULL, or paths that are wanted even if the rules leave them out */
  abx__limits limits;
  bool only_named; /* the set has no other paths, so they count against no limit */
} abx__freeze_spec;

int abx__freeze(const abx__freeze_spec *spec, abx__changeset **out, abx__error *error);

/* ---- Private to freeze.c and receive.c ------------------------------------------------------- */

typedef struct abx__freezer {
  const abx__freeze_spec *spec;
  abx__store store;
  abx__table known; /* what the latest set saw */
  abx__table fresh; /* what the guest has just reported */
  struct abx__pack *pack;
  json_t *facts; /* of the guest's answer, as in a set */
  abx__error *error;
} abx__freezer;

/* Asks the guest, checks its answer, and fills in `fresh` and `facts`. */
int abx__freezer_receive(abx__freezer *freezer);
/* Whether the set is to tell of this path. */
bool abx__freezer_covers(const abx__freezer *freezer, const char *path);
/* Whether the rules let it have a new file there, given what the guest says that git tracks. */
bool abx__freezer_allows(const abx__freezer *freezer, const char *path);
/* `largest` names the largest file, or is "". */
int abx__check_totals(const abx__limits *limits, uint64_t files, uint64_t bytes,
                      const char *largest, abx__error *error);
/* Holes do not count as bytes, but the length of the files with them has a limit too. */
int abx__check_length(const abx__limits *limits, uint64_t length, const char *longest,
                      abx__error *error);
/* Passes a file's bytes, `size` at most, to `sink`, which may be NULL. NULL data is a hole. */
int abx__receive_bytes(abx__job *job, abx__transfer *guest, uint64_t size, abx__content_sink sink,
                       void *user, abx__error *error);
