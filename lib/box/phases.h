/* Defines the state machine of a box: its phases, and the triggers that move it from one to the
 * next. docs/architecture.md describes each. */
#pragma once

#include "box/box.h"

typedef enum abx__phase {
  ABX__PHASE_NONE, /* in the table only: the trigger does not apply */

  ABX__PHASE_UNCLAIMED, /* another process has the box, or nothing has been asked of it yet */
  ABX__PHASE_WAITING,   /* for its lock */
  ABX__PHASE_CLAIMED,   /* we have its lock; a fork waits here for its source's state */
  ABX__PHASE_LOADING,   /* its policy, and opening its parts */
  ABX__PHASE_BROKEN,    /* it could not be claimed or loaded, so it can at most be removed */
  ABX__PHASE_STOPPED,

  /* The phases of one VM. */
  ABX__PHASE_PREPARING,
  ABX__PHASE_BOOTING,
  ABX__PHASE_ATTACHING,
  ABX__PHASE_SETTING_UP,
  ABX__PHASE_RUNNING,
  ABX__PHASE_QUIESCING, /* the guest kills its commands */
  ABX__PHASE_STOPPING,  /* the parts take what they need from the guest */
  ABX__PHASE_FLUSHING,
  ABX__PHASE_KILLING,
  ABX__PHASE_REPLACING, /* as KILLING, but another VM follows */

  ABX__PHASES,
} abx__phase;

typedef enum abx__trigger {
  ABX__ON_NOTHING,
  ABX__ON_DONE,    /* the phase has done its work */
  ABX__ON_FAILURE, /* of a step, the VM or the guest */
  ABX__ON_LOCKED,  /* another process has the lock, and does not answer on the control socket */
  ABX__ON_REMOTE,  /* it answers */
  ABX__ON_START,   /* a VM is wanted */
  ABX__ON_STOP,    /* an orderly stop is wanted */
  ABX__ON_KILL,    /* the VM is to end at once */
  ABX__ON_REPLACE, /* another VM is to take its place */

  ABX__TRIGGERS,
} abx__trigger;

/* ABX__PHASE_NONE if the trigger does not apply in that phase. */
abx__phase abx__phase_after(abx__phase phase, abx__trigger trigger);
/* What users see of a box in that phase. */
abx__box_state abx__phase_state(abx__phase phase, abx__purpose purpose);

/* Whether it is one of a VM's phases. */
bool abx__phase_has_vm(abx__phase phase);
/* Whether the box is past loading, so that its methods can run or be refused. */
bool abx__phase_takes_calls(abx__phase phase);
