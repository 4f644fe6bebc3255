/* Defines methods, and the calls of them that wait until their box is in a state to run them. */
#pragma once

#include "loop/op.h"

typedef enum abx__needs {
  ABX__NEEDS_NO_BOX,  /* a method of the context; a configuration arrives as options.config */
  ABX__NEEDS_NOTHING, /* runs at once, in any state */
  ABX__NEEDS_PARTS,   /* waits until the box is running or stopped */
  ABX__NEEDS_RUNNING, /* waits until it is running, and fails if it is not */
} abx__needs;

/* A public function's name without abx_ or abx_box_. Its positional arguments are in the options,
 * under their names in agentbox.h. It works the same through the control socket. An array of
 * methods ends with a NULL name. */
typedef struct abx__method {
  const char *name;
  const char *shape; /* see abx__json_check() */
  abx__needs needs;
  void (*run)(abx_op *op);
  bool exports;         /* so a restore waits for it */
  bool needs_input;     /* it cannot end until its caller has ended its input */
  bool is_internal;     /* only the library calls it */
  bool answers_at_once; /* its public function gives a code, and no operation */
} abx__method;

/* ready, inspect, stop and remove. */
extern const abx__method abx__life_methods[];

/* What an operation on a box keeps in `op->call` until it finishes. */
typedef struct abx__call_state {
  abx_op *op;
  void (*then)(abx_op *op);   /* for the one who waits: what to do afterwards */
  void (*failed)(abx_op *op); /* likewise: called if the wait fails or is cancelled */

  /* Private to the life cycle. */
  abx__node node;
  void (*resume)(abx_op *op);
  const abx__op_handler *suspended_handler;
  bool asked_for_rescue;
  struct {
    size_t next_part;
    bool is_last_check; /* no guest can write after it */
    bool found_work;    /* or could not rule it out */
  } removal;
} abx__call_state;

/* Starts `method`, which is NULL if there is none called `name`. Takes `options`. `box` is NULL for
 * a method of the context. Free the operation as an embedder would. */
int abx__call_start(abx_ctx *ctx, abx_box *box, const abx__method *method, const char *name,
                    json_t *options, abx_op **out);
/* The same for a box's method, by its name. */
int abx__box_call(abx_box *box, const char *method, json_t *options, abx_op **out);

/* Calls `resume` at each change of the box, until the operation finishes or is taken off with
 * abx__box_proceed(). Cancelling fails it. */
void abx__box_wait(abx_op *op, void (*resume)(abx_op *op));
void abx__box_proceed(abx_op *op);
/* Has the operation wait for its box, wherever that is, and then run its method. */
void abx__box_admit(abx_op *op);
/* Calls `then` once box->link is there, starting a rescue VM for a stopped box. If that is not
 * possible, it fails the operation instead. */
void abx__box_need_guest(abx_op *op, void (*then)(abx_op *op));
