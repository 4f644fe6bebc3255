/* Declares the life cycle's private state, for the files directly in this folder. Parts use box.h.
 *
 * One deferred task moves a box along, a transition at a time, and then looks at the calls that
 * wait for it. Everything else only notes what happened and calls abx__box_wake(). */
#pragma once

#include "box/phases.h"
#include "box/record.h"

/* How the VM has been asked to end. A later request can only raise it. */
typedef enum abx__end_request {
  ABX__END_NOT_ASKED,
  ABX__END_IN_ORDER,
  ABX__END_AT_ONCE,
} abx__end_request;

/* Where the present phase stands with the step that it last began. */
typedef struct abx__phase_step {
  size_t next_part;
  bool is_pending; /* until abx__box_step_done() */
  abx__timer *limit;
} abx__phase_step;

typedef struct abx__life {
  abx__phase phase; /* only abx__life_move() changes it */
  abx__phase_step step;
  abx__task task;
  size_t holds;      /* unfinished operations, and the parts' */
  abx__list waiting; /* of abx__call_state */
  unsigned inhibits; /* a mask of abx__inhibit */

  /* The claim on the stored box. */
  int lock;
  bool linked;      /* box->folder is our link to it */
  json_t *previous; /* how it last ended */
  uint64_t waits_since, waited_ms;
  int holder; /* of its lock, once we have waited a while */
  abx__timer *claim_timer;
  abx__error broken; /* the reason for ABX__PHASE_BROKEN */
  struct abx__control *control;

  /* The present VM, or the last one. */
  abx__job *job;
  size_t prepared; /* how many parts have had their `prepare` */
  struct abx__heartbeat *heartbeat;
  abx__timer *deadline;
  abx__error failure;
  abx__end_request end_request;
  bool starts_over;              /* see abx__box_start_over(); read it only between steps */
  void (*between)(abx_box *box); /* see abx__box_replace_vm() */
} abx__life;

#define ABX__EACH_PART(part, box) \
  for (const abx__part *const *each_ = (box)->wiring->parts, *(part); ((part) = *each_); each_++)

/* life.c */
/* Takes the transition for `trigger`, if the present phase has one, and enters the new phase. */
bool abx__life_move(abx_box *box, abx__trigger trigger);
/* Marks the box as unusable for this reason, and gives ABX__ON_FAILURE. */
abx__trigger abx__life_break(abx_box *box, const abx__error *error);
/* Stops it in order to delete it, skipping the steps that only keep its disks sound. */
void abx__life_abandon(abx_box *box);
/* Asks for the stop that follows from closing the handle, if it is due. */
void abx__life_stop_if_closing(abx_box *box);

/* handle.c. Closes the parts and releases the box. The handle lasts until its last event. */
void abx__life_destroy(abx_box *box);

/* status.c. Stores box->state and tells the listeners of it. */
void abx__life_announce(abx_box *box);

/* claim.c */
/* Tries once to take the lock, or for an opened box to reach its owner. ABX_EAGAIN means that the
 * box will be woken to try again. */
int abx__claim_try(abx_box *box, abx__error *error);
/* The trigger that stands for what abx__claim_try() gave. */
abx__trigger abx__claim_outcome(abx_box *box, int rc, const abx__error *error);
/* In the job that prepares a start: from here on the box may hold work. */
int abx__claim_commit(abx_box *box, abx__error *error);
/* Moves the box that we hold among the removed ones. */
int abx__claim_retire(abx_box *box, abx__worth worth, abx__error *error);
/* Whether another process has removed the box that we hold, which then counts as removed. */
bool abx__claim_is_lost(abx_box *box);
void abx__claim_release(abx_box *box);

/* load.c. Loads the policy and opens the parts, as one step. */
void abx__load_begin(abx_box *box);

/* run.c: what the phases of a VM do. `enter` runs once. `resume` runs whenever the box is woken
 * with no step pending, and gives ABX__ON_DONE when the phase has done its work. */
void abx__run_enter_preparing(abx_box *box);
void abx__run_enter_booting(abx_box *box);
abx__trigger abx__run_resume_booting(abx_box *box);
abx__trigger abx__run_resume_attaching(abx_box *box);
abx__trigger abx__run_resume_setting_up(abx_box *box);
void abx__run_enter_running(abx_box *box);
void abx__run_enter_quiescing(abx_box *box);
abx__trigger abx__run_resume_stopping(abx_box *box);
void abx__run_enter_flushing(abx_box *box);
void abx__run_kill(abx_box *box);
abx__trigger abx__run_resume_killing(abx_box *box);
/* Whether the part has a share in the box's present VM. */
bool abx__part_applies(const abx__part *part, const abx_box *box);

/* calls.c */
void abx__calls_serve_waiting(abx_box *box);

/* remove.c */
void abx__method_remove(abx_op *op);

/* listener.c */
struct abx__listener *abx__listener_new(abx_ctx *ctx); /* plain free() undoes it */
/* Delivers what is queued, then ABX_EVENT_CLOSED, and frees the listener and the handle. */
void abx__listener_close(abx_box *box);

/* heartbeat.c */
int abx__heartbeat_start(abx_box *box, abx__error *error);
void abx__heartbeat_free(struct abx__heartbeat *heartbeat);
