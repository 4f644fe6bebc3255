/* Defines the interface through which the life cycle knows the parts of a box. */
#pragma once

#include "loop/op.h"

/* What a box's VM is for. Each is a bit, so that a part can name several. */
typedef enum abx__purpose {
  ABX__FOR_RUN = 1 << 0,
  /* Reaching a stopped box's workspace. The VM has no network, mounts, secrets or image, and runs
   * no command. A stopped box has this purpose even while it has no VM. */
  ABX__FOR_RESCUE = 1 << 1,
  /* Running the policy's `setup`. Meanwhile the box's policy and settings are the set-up's. */
  ABX__FOR_SETUP = 1 << 2,
  ABX__FOR_BUILD_STEP = 1 << 3, /* one step of a Dockerfile */
  ABX__FOR_SIGN_IN = 1 << 4,    /* the option `login` */
} abx__purpose;

enum {
  ABX__FOR_COMMANDS = ABX__FOR_RUN | ABX__FOR_SETUP | ABX__FOR_BUILD_STEP | ABX__FOR_SIGN_IN,
  ABX__FOR_ANY = ABX__FOR_COMMANDS | ABX__FOR_RESCUE,
};

/* Each function may be NULL. They run on the loop unless they take a job. Parts are called in the
 * order of their list, and in reverse for `detach` and `close`. */
typedef struct abx__part {
  /* ---- Stages of the handle, whatever its purpose ---- */

  /* Once the box has its folder, and before its policy is loaded: puts in state that comes from
   * elsewhere. ABX_EAGAIN means that the part will wake the box to be asked again. */
  int (*receive)(abx_box *box, abx__error *error);
  /* Once, when the policy has been loaded, for a stopped box too. */
  int (*open)(abx_box *box, abx__error *error);
  /* The box will not run, or not again, so whatever waits for that must end. It may be called more
   * than once, and before `open`. */
  void (*give_up)(abx_box *box);
  /* Adds to what abx_box_inspect() gives. It may be called before `open`. */
  void (*describe)(const abx_box *box, json_t *info);
  /* Once, last, when no operation or hold is left; also if `open` failed or never ran. */
  void (*close)(abx_box *box);

  /* ---- Stages of a VM, called only if its purpose is in this mask ---- */

  unsigned purposes;
  /* First. It may change the box's purpose, policy and settings, until `after_vm`. */
  void (*before_vm)(abx_box *box);
  /* Fills the plan. Meanwhile the loop leaves the plan, the settings and the policy alone. */
  int (*prepare)(abx_box *box, abx__job *job, abx__error *error);
  /* The agent is up. Must end in abx__box_step_done(), even if the link fails. */
  void (*attach)(abx_box *box);
  /* Every part is attached, so commands can run. Ends like `attach`, but has no time limit. */
  void (*set_up)(abx_box *box);
  /* With each heartbeat of a box that is up. */
  void (*heartbeat)(abx_box *box);
  /* An orderly stop: commands have been killed and the agent is still up. Ends like `attach`. */
  void (*stopping)(abx_box *box);
  /* The VM is gone or never came, and its streams have been closed. It is called if preparing got
   * as far as this part. */
  void (*detach)(abx_box *box);
  /* Last, for every VM. */
  void (*after_vm)(abx_box *box);

  /* ---- Stages of a removal; the last three also for a box whose parts are not open ---- */

  /* Calls `answer` with ABX_EUNSAVED, saying what would be lost, with another error if it cannot
   * tell, or with NULL. */
  void (*check_saved)(abx_op *op, void (*answer)(abx_op *op, const abx__error *error));
  /* Whether it stores something that makes the box worth keeping for `recover`. */
  bool (*is_worth_keeping)(const abx_box *box);
  /* Appends to `list` the things other than work that go with the box. Fails only for memory. */
  int (*list_leftovers)(const abx_box *box, json_t *list);
  /* Deletes what removed boxes have left, and with `trims` also those beyond the cap. */
  void (*sweep)(const abx_ctx *ctx, abx__job *job, bool trims);
} abx__part;
