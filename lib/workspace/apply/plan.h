/* Turns a listing into edits of the host's workspace, and decides what applies, what merges and
 * what conflicts. Blocking. */
#pragma once

#include "workspace/apply/journal.h"
#include "workspace/diff/listing.h"

/* Fill in the first group and zero the rest. Free it even after a failure. */
typedef struct abx__export_plan {
  abx__journal *journal; /* not needed for picking hunks */
  const char *scratch;   /* a folder for merged text */
  abx__listing *listing;
  bool for_show; /* only the outlooks are wanted, as if no risk or hook held anything back */

  abx__edits edits;
  struct abx__planned *planned; /* private */
  bool has_spool;
  int spool;
  uint64_t spooled;
} abx__export_plan;

/* Narrows `after` to the hunks in the list `take`. It then lives as long as the plan. */
int abx__export_plan_pick_hunks(abx__export_plan *plan, abx__file *file, const json_t *take,
                                abx__error *error);
/* Sets each selected file's outlook, and whether it is taken. */
int abx__export_plan_make(abx__export_plan *plan, abx__error *error);
/* Whether applying would change anything on the host. */
bool abx__export_plan_changes_host(const abx__export_plan *plan);
int abx__export_plan_apply(abx__export_plan *plan, const abx__record_info *info, abx__error *error);
void abx__export_plan_free(abx__export_plan *plan);
