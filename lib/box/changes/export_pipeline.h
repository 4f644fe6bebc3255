/* Declares the pipeline that `changes`, `patch` and `export` share:
 *
 *   choose a set, or freeze one -> assess it -> on_export -> the method's own work -> its ending
 *
 * The steps alternate between jobs and the loop, and only one of them has the pipeline at a time.
 */
#pragma once

#include "box/changes/export_part.h"

typedef struct abx__pipeline abx__pipeline;

typedef struct abx__pipeline_kind {
  bool exports; /* it needs a policy, and a path that names no change is a mistake */
  bool syncs;
  bool needs_risks;
  /* In a job. It sets pipeline->result, or pipeline->again. */
  int (*work)(abx__pipeline *pipeline, abx__job *job, abx__error *error);
  /* On the loop, after it. Must come to abx__pipeline_end(). NULL: at once. */
  void (*after)(abx__pipeline *pipeline);
} abx__pipeline_kind;

struct abx__pipeline {
  const abx__pipeline_kind *kind;
  abx_op *op;
  abx_box *box;
  bool judges; /* whether on_export runs */
  json_t *placeholders;
  json_t *named; /* the option `paths`, as a set spells them */

  abx__changeset *set, *later_set;
  bool fresh;       /* the set was frozen for this pipeline */
  abx__shown shown; /* has an id while the set is the one that `diff` showed */
  bool again;       /* that one has nothing to give: start over with a fresh one */
  abx__listing listing;
  abx__export_plan plan;

  json_t *result;
  int output; /* a file to yield, or -1 */
};

void abx__pipeline_start(abx_op *op, const abx__pipeline_kind *kind, bool judges);
void abx__pipeline_end(abx__pipeline *pipeline, const abx__error *error);

/* Marks the files that were exported already, and those whose baseline has moved otherwise. */
int abx__export_mark_known(abx__listing *listing, const abx__baseline *baseline, abx__error *error);
