/* Lists the life cycle's own methods, and implements ready, inspect and stop. */
#include "box/life.h"

static void run_inspect(abx_op *op) { abx__op_finish(op, abx__box_describe(op->box)); }

static void finish_when_stopped(abx_op *op) {
  if (op->box->state == ABX__BOX_STOPPED) run_inspect(op);
}

static void run_stop(abx_op *op) {
  if (op->box->state != ABX__BOX_STOPPED) abx__box_stop(op->box, "stopped");
  abx__box_wait(op, finish_when_stopped);
}

const abx__method abx__life_methods[] = {
    {"ready", "", ABX__NEEDS_RUNNING, run_inspect},
    {"inspect", "", ABX__NEEDS_NOTHING, run_inspect},
    {"stop", "", ABX__NEEDS_NOTHING, run_stop},
    {"remove", "force:bool recoverable:bool keep_leftovers:bool dry_run:bool", ABX__NEEDS_NOTHING,
     abx__method_remove},
    {NULL},
};
