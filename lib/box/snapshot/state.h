/* Describes a box's state in a folder of its own, on its way into a snapshot or a fork, or out of
 * one:
 *
 *   layer.img, workspace/   as in the box's folder
 *   set                     in a running box's snapshot: the id of its change set
 *   resume/                 what a guest that was running needs besides (box/snapshot/resume.h)
 *
 * One operation at a time moves a box's state. It begins with abx__state_op_begin() and must end
 * with abx__state_op_end(). */
#pragma once

#include "box/box.h"
#include "box/snapshot/staging.h"
#include "workspace/sets/changeset.h"

#define ABX__STATE_WORKSPACE "workspace"
#define ABX__STATE_RESUME "resume"
#define ABX__STATE_SET "set"
/* Where an opened snapshot has that, since it holds good for just as long as resume/ lasts. */
#define ABX__STATE_RESUMED_SET ABX__STATE_RESUME "/" ABX__STATE_SET

typedef void (*abx__state_op_step)(abx_op *op, const abx__error *error);

typedef struct abx__snapshot_state {
  json_t *live_rules; /* [[allows, rule]], as added since the box started */
  bool frozen;        /* the guest's commands are */

  /* Of the operation that is running. */
  abx_op *op;
  abx__staging staging;
  char state[PATH_MAX];     /* the folder that it fills */
  bool has_reservation;     /* of the workspace */
  bool was_up;              /* when a restore replaced the state */
  abx__changeset *set;      /* what the workspace in that folder has changed, if that is known */
  abx__state_op_step next;  /* after a step of steps.c */
  abx__state_op_step saved; /* after abx__state_save() */
} abx__snapshot_state;

/* steps.c */

/* Calls `then` when no other such operation runs and the box is running or stopped, with `state` an
 * empty folder: in the staging folder that the option `staging` names, or else in a new one. */
void abx__state_op_begin(abx_op *op, void (*then)(abx_op *op));
/* Finishes the operation with `result`, which it takes, unless there is an error. */
void abx__state_op_end(abx_op *op, json_t *result, const abx__error *error);
/* As abx__box_wait(), but cancelling the operation meanwhile also ends it here. */
void abx__state_op_wait(abx_op *op, void (*resume)(abx_op *op));
/* Calls `next` once nothing else works on the workspace; that lasts until it is released, or the
 * operation ends. */
void abx__state_op_reserve(abx_op *op, abx__state_op_step next);
void abx__state_op_release(abx_box *box);
/* Runs a guest service that gives nothing but its outcome. */
void abx__state_op_ask(abx_op *op, const char *service, abx__state_op_step next);
/* Holds the guest's commands still, until they are let go or the operation ends. */
void abx__state_op_freeze(abx_box *box, bool frozen);

/* state_save.c. Copies the box as it is now into `state`. A running one goes on afterwards. */
void abx__state_save(abx_op *op, abx__state_op_step next);
/* capture.c. The part of that which needs the guest paused: its memory and its disks. */
void abx__state_capture(abx_op *op, abx__state_op_step next);

/* snapshot.c. Blocking. Unpacks the box's snapshot `tag` into `state`. */
int abx__snapshot_open(const abx_box *box, abx__job *job, const char *tag, abx__error *error);

/* state_install.c. Makes the folder `state` the state of a box that has no VM. What it had before
 * is left in its place, to be deleted. Only renames. */
int abx__state_install(const abx_box *box, const char *state, abx__error *error);
/* Completes an installation that was cut short. */
int abx__state_settle(const abx_box *box, abx__error *error);

void abx__method_restore(abx_op *op);
void abx__method_fork_out(abx_op *op);
