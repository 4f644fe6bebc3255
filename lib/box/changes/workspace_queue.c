/* Runs the work on a workspace one item at a time. A task that has to wait for a VM leaves the
 * queue meanwhile, so that it never holds up the last freeze of the VM before. */
#include <stdlib.h>

#include "box/changes/workspace_part.h"
#include "workspace/sets/leftovers.h"

enum { CANCEL_POLL_MS = 100, PATIENCE_IN_HANGS = 5 };

typedef struct queued_task {
  abx__node node;
  abx_box *box;
  abx_op *op;
  abx__workspace_task spec;
  bool started, awaited_guest, needs_guest;
  int disk;
  abx__job *job;
  abx__rpc *rpc;
  abx_op *wait;
  abx__timer *cancel_poll; /* the operation's handler is not ours to set */
} queued_task;

static const abx__error cancelled = {ABX_ECANCELED, "cancelled"};

static void start_first(void *user);

static void wake(abx_box *box) { abx__defer(box->ctx, &box->workspace->next, start_first, box); }

/* After the last freeze the host may have their answers, and the guest is about to go. */
static void let_host_try_again(const abx_box *box) {
  for (abx__node *node = box->workspace->queue.first; node; node = node->next) {
    queued_task *queued = ABX__OWNER(node, queued_task, node);
    queued->needs_guest &= queued->awaited_guest;
  }
}

static void finish(queued_task *self, const abx__error *error) {
  abx_box *box = self->box;
  abx__list_remove(&self->node);
  if (self->spec.in_step) let_host_try_again(box);
  abx__timer_free(self->cancel_poll);
  wake(box);
  if (self->spec.done) self->spec.done(self->spec.user, error);
  abx_op_free(self->wait);
  free(self);
  abx__box_release(box);
}

static void enqueue(queued_task *self) {
  self->started = false;
  abx__list_append(&self->box->workspace->queue, &self->node);
  wake(self->box);
}

static void finish_waiting(abx_op *op) { abx__op_conclude(op, NULL); }

void abx__workspace_await_guest(abx_op *op) { abx__box_need_guest(op, finish_waiting); }

static void on_guest(const abx_event *event, void *user) {
  queued_task *self = user;
  if (event->kind != ABX_EVENT_DONE) return;
  self->awaited_guest = true;
  if (abx_op_status(self->wait) < 0)
    finish(self, &self->wait->error);
  else
    enqueue(self);
}

static bool has_guest(const queued_task *self) {
  const abx_box *box = self->box;
  return box->link && box->workspace->disk >= 0 &&
         (self->spec.in_step || self->awaited_guest || box->state == ABX__BOX_RUNNING ||
          box->state == ABX__BOX_STOPPING);
}

static void on_done(void *user, const abx__error *error) {
  static const abx__error no_disk = {
      ABX_EBUSY, "the box's workspace cannot be reached just now; stop the box and try again"};
  queued_task *self = user;
  bool wants_guest = error && error->code == ABX_EAGAIN && self->job;
  self->job = NULL;
  self->rpc = NULL;
  if (!wants_guest) {
    finish(self, error);
    return;
  }
  if (self->awaited_guest || self->spec.in_step) {
    finish(self, &no_disk);
    return;
  }
  self->needs_guest = true;
  self->started = false;
  abx__list_remove(&self->node);
  wake(self->box);
  if (has_guest(self))
    enqueue(self);
  else if (abx__box_call(self->box, "workspace_guest", json_object(), &self->wait) < 0)
    finish(self, &self->box->ctx->error);
  else
    abx_op_listen(self->wait, on_guest, self);
}

static void on_report(void *user, uint32_t kind, json_t *value) {
  queued_task *self = user;
  if (self->op)
    abx__op_report(self->op, kind, 0, value);
  else
    abx__box_emit(self->box, kind, 0, value);
}

static int work_alone(abx__job *job, void *user, abx__error *error) {
  queued_task *self = user;
  return self->spec.work(job, NULL, self->spec.user, error);
}

static int work_with_guest(abx__job *job, int fd, void *user, abx__error *error) {
  queued_task *self = user;
  abx__transfer guest = {.fd = fd};
  abx__buf *record = abx__transfer_begin(&guest, ABX__FILES_DISK);
  abx__buf_u8(record, (uint8_t)self->disk);
  abx__buf_u64(record, (uint64_t)self->box->workspace->copied_at);
  abx__buf_u64(record, abx__leftovers_since(self->box->workspace->store));
  abx__buf_string(record, self->box->workspace->at);
  abx__transfer_end(&guest);
  int rc = self->spec.work(job, &guest, self->spec.user, error);
  abx__transfer_free(&guest);
  return rc;
}

static void grant(queued_task *self) {
  abx__workspace_task spec = self->spec;
  abx__timer_stop(self->cancel_poll);
  self->spec.done = NULL;
  spec.done(spec.user, NULL);
}

static void start_first(void *user) {
  abx_box *box = user;
  if (!box->workspace->queue.first) return;
  queued_task *self = ABX__OWNER(box->workspace->queue.first, queued_task, node);
  if (self->started) return;
  self->started = true;
  if (!self->spec.work) {
    grant(self);
    return;
  }
  abx__error error;
  int rc;
  bool host_first =
      self->spec.host_first || (box->state == ABX__BOX_STOPPING && !self->spec.in_step);
  if (has_guest(self) && (self->needs_guest || !host_first)) {
    uint64_t hang = abx__box_hang_timeout(box);
    abx__rpc_spec spec = {"workspace", NULL, PATIENCE_IN_HANGS * hang, work_with_guest, on_done,
                          on_report,   self};
    /* In any other state the service may have the disk's last mount, and its exit unmounts that. */
    spec.ends_with_work = box->state == ABX__BOX_RUNNING;
    self->disk = box->workspace->disk;
    rc = abx__rpc_start(box->link, &spec, &self->rpc, &error);
  } else {
    abx__job_spec spec = {work_alone, on_done, on_report, self};
    rc = abx__job_start(box->ctx, &spec, &self->job, &error);
  }
  if (rc < 0) finish(self, &error);
}

static void poll_for_cancel(void *user) {
  queued_task *self = user;
  abx__timer_start(self->cancel_poll, CANCEL_POLL_MS);
  if (!self->op->cancelled) return;
  if (self->rpc)
    abx__rpc_cancel(self->rpc);
  else if (self->job)
    abx__job_cancel(self->job);
  else
    finish(self, &cancelled);
}

int abx__workspace_enqueue(abx_box *box, abx_op *op, const abx__workspace_task *spec,
                           abx__error *error) {
  if (!box->workspace || !box->workspace->copied)
    return abx__fail(error, ABX_ENOENT, "the box '%s' has no workspace", box->name);
  queued_task *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (queued_task){.box = box, .op = op, .spec = *spec};
  if (op && !(self->cancel_poll = abx__timer_new(box->ctx, poll_for_cancel, self))) {
    free(self);
    return abx__fail_memory(error);
  }
  if (op) abx__timer_start(self->cancel_poll, CANCEL_POLL_MS);
  abx__box_hold(box);
  enqueue(self);
  return 0;
}

int abx__workspace_reserve(abx_box *box, abx_op *op,
                           void (*granted)(void *user, const abx__error *error), void *user,
                           abx__error *error) {
  return abx__workspace_enqueue(box, op, &(abx__workspace_task){.done = granted, .user = user},
                                error);
}

void abx__workspace_release(abx_box *box) {
  finish(ABX__OWNER(box->workspace->queue.first, queued_task, node), NULL);
}
