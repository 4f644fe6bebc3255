/* Lists changes as a person reviews them: renames are paired up, and each file gathers what the
 * checks find and what the user chooses. Blocking. */
#pragma once

#include "loop/job.h"
#include "workspace/sets/changeset.h"

/* What taking a file would mean on the host. */
typedef enum abx__outlook {
  ABX__APPLIES,
  ABX__MERGES,   /* the user has edited it too, elsewhere */
  ABX__CONFLICT, /* for `reason` */
  ABX__STALE,    /* the baseline has moved since the set was frozen */
  ABX__EXPORTED, /* it was taken before */
} abx__outlook;

/* The file of the baseline that an added one is shown as an edited copy of. */
typedef struct abx__original {
  char *path;
  abx__content content;
  abx__buf bytes;
} abx__original;

typedef struct abx__file {
  const char *path;
  const char *old_path; /* NULL unless it was renamed */
  const char *change;   /* "added", "modified", "deleted", "renamed" or "mode" */
  abx__content before, after;
  abx__original *original; /* owned, or NULL */

  /* Chosen. */
  bool selected, accept_risks, overwrite;
  bool partial; /* `after` holds only some of the hunks */

  /* Found. */
  json_t *risks; /* a list of reasons, or NULL */
  char *denied;  /* on_export's reason */
  abx__outlook outlook;
  char *reason;
  bool taken;
  bool on_host; /* taking it would only move the baseline */
} abx__file;

/* It borrows the changes that it was made from. */
typedef struct abx__listing {
  abx__file *files;
  size_t count;
} abx__listing;

/* All are selected. Free it even after a failure. */
int abx__listing_make(const abx__change *changes, size_t count, abx__listing *out,
                      abx__error *error);
/* Joins each deleted file to an added one that is the same, or more than half so. */
int abx__listing_pair_renames(abx__listing *listing, abx__job *job, abx__error *error);
void abx__listing_free(abx__listing *listing);

/* For a listing whose changes were sorted. */
abx__file *abx__listing_find(const abx__listing *listing, const char *path);

/* Whether `path` is the file, under either of its names, or a folder above it. "" is the top. */
bool abx__file_within(const abx__file *file, const char *path);
/* Whether the host has the box's very version, so that there is nothing to review. */
bool abx__file_is_settled(const abx__file *file);
int abx__file_add_risk(abx__file *file, const char *reason, abx__error *error);
/* Why it may not be taken, as "policy", "stale", "risk" or "conflict"; NULL if it may. The reasons
 * are appended to `reason` unless that is NULL. */
const char *abx__file_hold(const abx__file *file, abx__buf *reason);
