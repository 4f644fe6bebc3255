/* Keeps the questions that the user answers once for a project, such as whether a token may go into
 * its boxes. Blocking.
 *
 * An answer is tied to its subjects: texts that say exactly what was asked about, of which only
 * hashes are stored. A subject that has not been approved counts as refused. */
#pragma once

#include "loop/job.h"

/* Asks on behalf of one box, from one job at a time. */
typedef struct abx__asker {
  const abx__folders *state;
  const char *project; /* without links */
  bool waits;          /* someone is there to answer, so a question waits for them */
  json_t *told;        /* private: the open questions that it has announced */
} abx__asker;

void abx__asker_free(abx__asker *asker);

/* Asks `question`, a sentence that is safe on a terminal, unless each of the list `subjects` has an
 * answer. Gives in `approved`, unless that is NULL, the list of those whose answer is yes. Returns
 * 1 if that is all of them, else 0 or an error. With a NULL `asker` nothing is approved. */
int abx__approve_each(abx__asker *asker, abx__job *job, const json_t *subjects,
                      const char *question, json_t **approved, abx__error *error);
/* The same for one subject. */
int abx__approve(abx__asker *asker, abx__job *job, const char *subject, const char *question,
                 abx__error *error);

/* Gives a project that has moved the answers that it had, where it has none of its own. */
int abx__approvals_follow(const abx__folders *state, const char *from, const char *to,
                          abx__error *error);

/* Carries out abx_approvals(). */
int abx__approvals_run(const abx__folders *state, const json_t *options, json_t **result,
                       abx__error *error);
