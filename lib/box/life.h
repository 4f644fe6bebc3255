/* The life cycle's own state, shared by its files. Parts use box.h.
 *
 * One deferred task moves a box along, a step at a time, and then looks at the operations that
 * wait for it. Everything else only notes what happened and calls abx__life_wake(). */
#pragma once

#include "box/storage/removed.h"

typedef enum abx__phase {
  ABX__PHASE_AWAY,    /* another process has it, or nothing has been asked of it yet */
  ABX__PHASE_CLAIMED, /* we have its lock */
  ABX__PHASE_LOADING,
  ABX__PHASE_IDLE, /* no VM */
  ABX__PHASE_PREPARING,
  ABX__PHASE_BOOTING,
  ABX__PHASE_ATTACHING,
  ABX__PHASE_UP,
  ABX__PHASE_STOPPING,
  ABX__PHASE_KILLING,
} abx__phase;

typedef struct abx__life {
  abx__phase phase;
  abx__task task;
  size_t holds; /* unfinished operations, and the parts' */
  abx__list waiting;

  /* The stored box. */
  int lock;
  bool linked; /* box->folder is our link to it */
  json_t *record;
  json_t *config;   /* given to abx_box_start(), or NULL */
  json_t *previous; /* how it last ended, for an opened box */
  uint64_t sought_since, sought_ms;
  int holder; /* of its lock, once we have waited a while */
  abx__timer *claim_timer;
  bool seeks; /* it waits for another process to let go */
  bool starts, keep, fresh, parts_open, removed;
  bool has_work;     /* a removal found some, or could not tell */
  abx__error broken; /* why it cannot be used at all */

  /* The VM. */
  bool busy; /* a step has not finished */
  size_t step, prepared;
  abx__job *job;
  abx__vm *vm;
  struct abx__heartbeat *heartbeat;
  abx__timer *step_limit, *deadline;
  abx__error failure;
  const char *ended;
  bool has_run, killed, wants_vm, wants_stop, hasty, flushed;

  /* Snapshots and forks. */
  size_t exports, forks; /* under way */
  bool delays_stop;      /* an orderly one, that is */
  bool parked;           /* the guest answers nothing meanwhile */
  bool restarts;         /* see abx__life_replace_vm() */
  void (*between)(abx_box *box);

  bool closing, stops_for_close;
  struct abx__control *control;
} abx__life;

/* life.c */
void abx__life_wake(abx_box *box);
/* Asks the VM to end. The first `why` becomes `ended`. */
void abx__life_stop(abx_box *box, const char *why);
/* Stops it in order to delete it, sparing what is only there to keep its disks. */
void abx__life_abandon(abx_box *box);
/* Whether it runs and is not about to stop. */
bool abx__life_is_up(const abx_box *box);
/* Whether it has ever been ready, and so may hold work. */
bool abx__life_was_used(const abx_box *box);
/* Kills the VM, if there is one, and then calls `between`. A box that was up starts again. */
void abx__life_replace_vm(abx_box *box, void (*between)(abx_box *box));
void abx__life_set_state(abx_box *box, abx__box_state state);
json_t *abx__life_describe(const abx_box *box);
uint64_t abx__life_hang_timeout(const abx_box *box);

/* claim.c. Each tries once; ABX_EAGAIN means that the box will be woken to try again. */
int abx__claim_to_start(abx_box *box, abx__error *error);
int abx__claim_to_open(abx_box *box, abx__error *error);
/* Loads the policy and opens the parts. Ends in abx__box_step_done(). */
void abx__claim_load(abx_box *box);
/* In the job that prepares a start: from here on the box may hold work. */
int abx__claim_commit(abx_box *box, abx__error *error);
/* Moves the box that we hold among the removed ones. */
int abx__claim_retire(abx_box *box, abx__worth worth, abx__error *error);
/* Whether another process has removed the box that we hold, which then counts as removed. */
bool abx__claim_is_lost(abx_box *box);
void abx__claim_release(abx_box *box);

/* evict.c. Whether this is a forced removal that has waited long enough for the process `holder`;
 * and carrying it out without that process. */
bool abx__may_evict(const abx_op *op, int holder, uint64_t waited_ms);
void abx__evict(abx_op *op);

/* run.c: the steps from ABX__PHASE_PREPARING on. */
void abx__run_begin(abx_box *box);
void abx__run_advance(abx_box *box);

/* dispatch.c */
/* Takes `options`. With a NULL box, a method of the context. */
int abx__dispatch(abx_ctx *ctx, abx_box *box, const char *name, json_t *options, abx_op **out);
/* Calls `resume` at each change of the box, until the operation finishes or is taken off with
 * abx__box_proceed(). Cancelling fails it. */
void abx__box_wait(abx_op *op, void (*resume)(abx_op *op));
void abx__box_proceed(abx_op *op);
/* Has the operation wait for its box, wherever that is, and then run. */
void abx__box_admit(abx_op *op);
void abx__box_serve_waiting(abx_box *box);

/* listener.c */
struct abx__listener *abx__listener_new(abx_ctx *ctx); /* plain free() undoes it */
/* Delivers what is queued, then ABX_EVENT_CLOSED, and frees the listener and the handle. */
void abx__listener_close(abx_box *box);

/* heartbeat.c */
int abx__heartbeat_start(abx_box *box, abx__error *error);
void abx__heartbeat_free(struct abx__heartbeat *heartbeat);

/* parts.c */
int abx__plan_reset(abx__plan *plan, abx__error *error);
void abx__plan_free(abx__plan *plan);
