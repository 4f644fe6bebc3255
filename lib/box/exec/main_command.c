/* Runs a box's main command. The command runs as an operation of ours. Its callers, the viewers,
 * each get its output and may each give it input. It is cancelled when the last of them has
 * gone. */
#include "box/exec/main_command.h"

#include <stdlib.h>

#include "box/exec/process.h"
#include "box/exec/scrollback.h"
#include "box/parts/parts.h"
#include "box/snapshot/resume.h"
#include "core/text.h"

typedef struct abx__main_command {
  abx_box *box;
  abx_op *command;
  abx__list viewers;
  bool tty;
  bool adopted; /* so it may have no viewer to hold the box */
  abx__scrollback scrollback;
} main_command;

typedef struct viewer {
  abx__node node;
  main_command *of;
  abx_op *op;
} viewer;

static abx_op *op_at(abx__node *node) { return ABX__OWNER(node, viewer, node)->op; }

/* The slowest viewer sets the pace, so that nothing piles up. */
static void pace(main_command *self) {
  bool congested = false;
  for (abx__node *node = self->viewers.first; node; node = node->next)
    congested |= abx__op_congested(op_at(node));
  abx_op_pause(self->command, congested && !self->command->is_finished);
}

static void pass_input(abx_op *op) {
  abx_op *command = ((viewer *)op->state)->of->command;
  if (op->input.len && abx_op_write(command, op->input.data, op->input.len) == ABX_EAGAIN) return;
  abx__op_consume(op, op->input.len);
  if (op->input_ended) abx_op_end_input(command);
}

static void pass_control(abx_op *op, json_t *message) {
  abx__op_control(((viewer *)op->state)->of->command, json_incref(message));
}

static void on_viewer_drain(abx_op *op) { pace(((viewer *)op->state)->of); }

static abx_op *drop_viewer(abx__node *node) {
  abx_op *op = op_at(node);
  abx__list_remove(node);
  free(ABX__OWNER(node, viewer, node));
  return op;
}

/* The last viewer stays until the command is gone, as the caller of a plain command would. */
static void cancel_viewer(abx_op *op) {
  viewer *leaving = op->state;
  main_command *self = leaving->of;
  if (self->viewers.count == 1) {
    abx_op_cancel(self->command);
    abx_op_pause(self->command, false);
    return;
  }
  if (op->input.len) abx_op_write(self->command, op->input.data, op->input.len); /* typed before */
  abx__op_fail(drop_viewer(&leaving->node), ABX_ECANCELED, "detached from the command");
  pace(self);
}

static bool add_viewer(main_command *self, abx_op *op) {
  static const abx__op_handler handler = {pass_input, pass_control, on_viewer_drain, cancel_viewer};
  viewer *added = malloc(sizeof *added);
  if (!added) {
    abx__op_finish(op, NULL);
    return false;
  }
  *added = (viewer){.of = self, .op = op};
  abx__list_append(&self->viewers, &added->node);
  abx__op_handle(op, &handler, added);
  return true;
}

static void finish(main_command *self) {
  int status = abx_op_status(self->command);
  self->box->main_command = NULL;
  while (self->viewers.first) {
    abx_op *op = drop_viewer(self->viewers.first);
    if (status < 0)
      abx__op_fail(op, status, "%s", abx_op_error(self->command));
    else
      abx__op_finish(op, json_copy(abx__json_of(abx_op_result(self->command))));
  }
  abx_op_free(self->command);
  abx__scrollback_free(&self->scrollback);
  if (self->adopted) abx__box_release(self->box);
  free(self);
}

static void on_command_event(const abx_event *event, void *user) {
  main_command *self = user;
  if (event->kind == ABX_EVENT_DONE) {
    finish(self);
    return;
  }
  bool is_output = event->kind == ABX_EVENT_STDOUT || event->kind == ABX_EVENT_STDERR;
  if (is_output && self->tty) abx__scrollback_add(&self->scrollback, event->data, event->len);
  for (abx__node *node = self->viewers.first; node; node = node->next) {
    abx_op *op = op_at(node);
    if (event->kind == ABX_EVENT_WRITABLE) pass_input(op);
    if (event->kind == ABX_EVENT_NOTICE)
      abx__op_report(op, event->kind, 0, abx__json_of(event->value));
    if (is_output && !op->cancelled) abx__op_output(op, event->kind, event->data, event->len);
  }
  if (is_output && !self->command->cancelled) pace(self);
}

/* What is left of its output is bounded, so no viewer can hold its end back. */
static void on_command_finished(abx_op *command) { abx_op_pause(command, false); }

void abx__main_command_start(abx_op *op) {
  abx_box *box = op->box;
  if (box->main_command) {
    abx__op_fail(op, ABX_EBUSY, "the box '%s' has a main command already", box->name);
    return;
  }
  main_command *self = calloc(1, sizeof *self);
  if (!self) {
    abx__op_finish(op, NULL);
    return;
  }
  if (!add_viewer(self, op)) {
    free(self);
    return;
  }
  self->command = abx__op_new(box->ctx, json_copy(op->options));
  if (!self->command) {
    abx__op_finish(drop_viewer(self->viewers.first), NULL);
    free(self);
    return;
  }
  self->tty = abx__json_bool(op->options, "tty");
  self->box = self->command->box = box;
  self->command->finished = on_command_finished;
  box->main_command = self;
  abx_op_listen(self->command, on_command_event, self);
  abx__process_exec(self->command);
}

static void describe(const abx_box *box, json_t *info) {
  const main_command *self = box->main_command;
  if (self) json_object_set_new(info, "main", json_pack("{sb}", "tty", self->tty));
}

json_t *abx__main_command_save(const abx_box *box) {
  const abx_op *command = box->main_command ? box->main_command->command : NULL;
  if (!command || command->is_finished) return NULL;
  uint64_t token = abx__process_token(command);
  char hex[2 * sizeof token + 1];
  abx__hex(hex, &token, sizeof token);
  json_t *argv = json_object_get(command->options, "argv");
  return json_pack("{ss so sb sb sb}", "token", hex, "argv",
                   argv ? json_deep_copy(argv) : json_array(), "tty", box->main_command->tty,
                   "stdin", abx__json_bool(command->options, "stdin"), "main", true);
}

/* The main command of a guest that has resumed is this box's, unless it has one already. */
static void adopt(abx_box *box) {
  json_t *saved = box->resumed ? json_object_get(box->resume->facts, "main") : NULL;
  const char *hex = abx__json_string(saved, "token");
  uint64_t token = 0;
  if (box->main_command || !hex || strlen(hex) != 2 * sizeof token ||
      !abx__unhex((uint8_t *)&token, hex, sizeof token))
    return;
  main_command *self = calloc(1, sizeof *self);
  if (self) self->command = abx__op_new(box->ctx, json_deep_copy(saved));
  if (!self || !self->command) {
    free(self);
    return;
  }
  self->tty = abx__json_bool(saved, "tty");
  self->adopted = true;
  self->box = self->command->box = box;
  self->command->finished = on_command_finished;
  box->main_command = self;
  abx__box_hold(box);
  abx_op_listen(self->command, on_command_event, self);
  abx__process_adopt(self->command, token);
}

static void attach(abx_box *box) {
  adopt(box);
  abx__box_step_done(box, NULL);
}

static void run_attach(abx_op *op) {
  main_command *self = op->box->main_command;
  if (!self || self->command->cancelled) {
    abx__op_fail(op, ABX_ENOENT, "the box '%s' is not running a main command", op->box->name);
    return;
  }
  if (!add_viewer(self, op) || !abx__json_bool(op->options, "replay")) return;
  abx__buf replay = {0};
  abx__scrollback_replay(&self->scrollback, &replay);
  abx__op_output(op, ABX_EVENT_STDOUT, replay.data, replay.len);
  abx__buf_free(&replay);
}

const abx__method abx__main_command_methods[] = {
    {"attach", "replay:bool", ABX__NEEDS_RUNNING, run_attach},
    {NULL},
};

const abx__part abx__main_command_part = {
    .describe = describe, .purposes = ABX__FOR_COMMANDS, .attach = attach};
