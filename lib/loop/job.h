/* Runs blocking work off the event loop. Each job has a thread of its own, with every signal
 * blocked: a job may wait on a guest for as long as the guest likes, which would starve libuv's
 * small pool. Callers cap how many a guest can cause. */
#pragma once

#include "core/json.h"
#include "loop/ctx.h"

typedef struct abx__job abx__job;

typedef struct abx__job_spec {
  /* On the job's thread. Returns 0, or a code with `error` filled in. */
  int (*work)(abx__job *job, void *user, abx__error *error);
  /* On the loop, exactly once, last. `error` is NULL on success. The job is freed afterwards. */
  void (*done)(void *user, const abx__error *error);
  /* On the loop; may be NULL. Gets ABX_EVENT_PROGRESS and ABX_EVENT_NOTICE. */
  void (*report)(void *user, uint32_t kind, json_t *value);
  void *user;
} abx__job_spec;

/* `out` may be NULL. On failure nothing is called. */
int abx__job_start(abx_ctx *ctx, const abx__job_spec *spec, abx__job **out, abx__error *error);
void abx__job_cancel(abx__job *job);

/* From `work`. Each accepts a NULL job, so that the same code runs in a test without one. */
bool abx__job_cancelled(const abx__job *job);
/* Cheap enough to call for each file. The first report comes only after half a second. */
void abx__job_progress(abx__job *job, const char *what, uint64_t done, uint64_t total,
                       const char *unit);
void abx__job_notice(abx__job *job, const char *topic, const char *format, ...) ABX__PRINTF(3, 4);
/* For one that has more than a topic and a text. Takes `notice`. */
void abx__job_post_notice(abx__job *job, json_t *notice);

/* For the context: delivers what jobs have reported. */
void abx__jobs_poll(abx_ctx *ctx);
