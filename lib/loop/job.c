/* Runs blocking work in threads, and reports back to the loop. */
#include "loop/job.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { STACK_SIZE = 8 << 20, FIRST_PROGRESS_MS = 500, PROGRESS_INTERVAL_MS = 100 };

struct abx__job {
  abx__node node;
  abx_ctx *ctx;
  abx__job_spec spec;
  pthread_t thread;
  atomic_bool cancelled, finished;
  uint64_t next_progress_ms; /* the thread's */
  int status;                /* with `error`, the thread's until `finished` */
  abx__error error;
  pthread_mutex_t lock;
  json_t *reports; /* under `lock`: [[kind, value]] */
};

static uint64_t now_ms(void) { return uv_hrtime() / 1000000; }

static void *run(void *user) {
  abx__job *job = user;
  job->status = job->spec.work(job, job->spec.user, &job->error);
  atomic_store(&job->finished, true);
  uv_async_send(&job->ctx->wake); /* the job outlives this, as the loop joins the thread */
  return NULL;
}

static int start_thread(abx__job *job) {
  pthread_attr_t attributes;
  sigset_t all, before;
  int number = pthread_attr_init(&attributes);
  if (number) return number;
  pthread_attr_setstacksize(&attributes, STACK_SIZE);
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  number = pthread_create(&job->thread, &attributes, run, job);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return number;
}

int abx__job_start(abx_ctx *ctx, const abx__job_spec *spec, abx__job **out, abx__error *error) {
  abx__job *job = malloc(sizeof *job);
  if (!job) return abx__fail_memory(error);
  *job = (abx__job){.ctx = ctx,
                    .spec = *spec,
                    .next_progress_ms = now_ms() + FIRST_PROGRESS_MS,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
  int number = start_thread(job);
  if (number) {
    free(job);
    errno = number;
    return abx__fail_errno(error, "cannot start a thread");
  }
  abx__list_append(&ctx->jobs, &job->node);
  abx__ctx_hold(ctx);
  uv_ref((uv_handle_t *)&ctx->wake);
  if (out) *out = job;
  return 0;
}

void abx__job_cancel(abx__job *job) {
  if (job) atomic_store(&job->cancelled, true);
}

bool abx__job_cancelled(const abx__job *job) { return job && atomic_load(&job->cancelled); }

static void post(abx__job *job, int kind, json_t *value) {
  pthread_mutex_lock(&job->lock);
  if (!job->reports) job->reports = json_array();
  json_array_append_new(job->reports, json_pack("[io]", kind, value));
  pthread_mutex_unlock(&job->lock);
  uv_async_send(&job->ctx->wake);
}

void abx__job_progress(abx__job *job, const char *what, uint64_t done, uint64_t total,
                       const char *unit) {
  if (!job || now_ms() < job->next_progress_ms) return;
  job->next_progress_ms = now_ms() + PROGRESS_INTERVAL_MS;
  post(job, ABX_EVENT_PROGRESS,
       json_pack("{so sI sI so}", "what", abx__json_text(what), "done", (json_int_t)done, "total",
                 (json_int_t)total, "unit", abx__json_text(unit)));
}

void abx__job_notice(abx__job *job, const char *topic, const char *format, ...) {
  if (!job) return;
  char text[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  post(job, ABX_EVENT_NOTICE, json_pack("{ss so}", "topic", topic, "text", abx__json_text(text)));
}

void abx__job_post_notice(abx__job *job, json_t *notice) {
  if (job)
    post(job, ABX_EVENT_NOTICE, notice);
  else
    json_decref(notice);
}

static void deliver_reports(abx__job *job) {
  pthread_mutex_lock(&job->lock);
  json_t *reports = job->reports;
  job->reports = NULL;
  pthread_mutex_unlock(&job->lock);
  for (size_t i = 0; job->spec.report && i < json_array_size(reports); i++) {
    json_t *report = json_array_get(reports, i);
    job->spec.report(job->spec.user, (uint32_t)json_integer_value(json_array_get(report, 0)),
                     json_array_get(report, 1));
  }
  json_decref(reports);
}

static void finish(abx__job *job) {
  abx_ctx *ctx = job->ctx;
  pthread_join(job->thread, NULL);
  abx__list_remove(&job->node);
  if (!ctx->jobs.count && !ctx->owns_loop) uv_unref((uv_handle_t *)&ctx->wake);
  if (job->status < 0 && !job->error.text[0])
    abx__fail(&job->error, job->status, "%s", abx_strerror(job->status));
  job->error.code = job->status;
  job->spec.done(job->spec.user, job->status < 0 ? &job->error : NULL);
  free(job);
  abx__ctx_release(ctx);
}

/* Callbacks can add jobs, but only this removes one. */
void abx__jobs_poll(abx_ctx *ctx) {
  for (abx__node *node = ctx->jobs.first, *next; node; node = next) {
    abx__job *job = ABX__OWNER(node, abx__job, node);
    bool finished = atomic_load(&job->finished);
    deliver_reports(job);
    next = node->next;
    if (finished) finish(job);
  }
}
