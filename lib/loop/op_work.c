/* Carries out an operation in one of two common ways: in a job, or from a file. */
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "loop/op.h"

typedef struct op_job {
  abx_op *op;
  abx__op_work work;
  abx__op_after after;
  json_t *result;
} op_job;

static void conclude_with(abx_op *op, json_t *result, const abx__error *error) {
  if (error) {
    json_decref(result);
    abx__op_conclude(op, error);
  } else {
    abx__op_finish(op, result ? result : json_null());
  }
}

static int work_for_op(abx__job *job, void *user, abx__error *error) {
  op_job *task = user;
  return task->work(task->op, job, &task->result, error);
}

static void report_to_op(void *user, uint32_t kind, json_t *value) {
  abx__op_report(((op_job *)user)->op, kind, 0, value);
}

static void after_work(void *user, const abx__error *error) {
  op_job *task = user;
  task->op->job = NULL;
  task->after(task->op, task->result, error);
  free(task);
}

void abx__op_run_job(abx_op *op, abx__op_work work, abx__op_after after) {
  abx__error error;
  if (!after) after = conclude_with;
  op_job *task = malloc(sizeof *task);
  if (task) *task = (op_job){.op = op, .work = work, .after = after};
  abx__job_spec spec = {work_for_op, after_work, report_to_op, task};
  if ((task ? abx__job_start(op->ctx, &spec, &op->job, &error) : abx__fail_memory(&error)) < 0) {
    free(task);
    after(op, NULL, &error);
  } else if (op->cancelled) {
    abx__job_cancel(op->job);
  }
}

typedef struct yielded_file {
  int fd;
  json_t *result;
} yielded_file;

static void yield_more(abx_op *op) {
  yielded_file *file = op->state;
  abx__error error = {0};
  char chunk[65536];
  for (ssize_t count = 1; count > 0;) {
    if (op->cancelled) {
      abx__fail(&error, ABX_ECANCELED, "cancelled");
      break;
    }
    if (abx__op_congested(op)) return;
    count = abx__read_full(file->fd, chunk, sizeof chunk);
    if (count < 0) abx__fail_errno(&error, "cannot read a stored file");
    if (count > 0) abx__op_output(op, ABX_EVENT_STDOUT, chunk, (size_t)count);
  }
  close(file->fd);
  conclude_with(op, file->result, error.code ? &error : NULL);
  free(file);
}

void abx__op_yield_file(abx_op *op, int fd, json_t *result) {
  static const abx__op_handler handler = {.drain = yield_more, .cancel = yield_more};
  yielded_file *file = malloc(sizeof *file);
  if (!file) {
    close(fd);
    json_decref(result);
    abx__op_finish(op, NULL);
    return;
  }
  *file = (yielded_file){fd, result};
  abx__op_handle(op, &handler, file);
  yield_more(op);
}
