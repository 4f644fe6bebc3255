/* Boxes with the real life cycle, but fake parts and a fake VM. Link with --wrap for the functions
 * that fake_box.c replaces.
 *
 * The parts are `a`, for any purpose, and `b`, for any but a rescue. A *point* is a place where the
 * life cycle calls out: "a.open", "b.attach", "vm.start", "vm.boot", "vm.kill", "guest.flush".
 *
 * The source's side of a fork, the method "fork_out", is real too. It reaches "fork.copy" in the
 * job that copies the disks, and a stall there gives the operation a notice. */
#pragma once

#include "box/phases.h"
#include "support/unit.h"

typedef struct fake_box {
  /* What the test asks for. Each names a point, and applies once. */
  const char *fails_at, *stalls_at, *starts_over_at;
  bool needs_setup; /* `a` makes the next VM a set-up's */

  bool is_stalled;
  abx__buf points;     /* those that were reached, each followed by a space */
  abx__buf phases;     /* those that were entered, likewise */
  abx__buf states;     /* those that were announced, likewise */
  unsigned booted_for; /* a mask of the purposes of the VMs so far */
} fake_box;

extern fake_box fake;
/* Each transition that any box has taken. */
extern bool fake_taken[ABX__PHASES][ABX__TRIGGERS];

/* Starts or opens the box called "box", which has a workspace. Takes `options`; may be NULL. */
abx_box *fake_box_launch(const test_env *env, abx__origin origin, json_t *options);
/* Lets go of the stalled point, unless the life cycle has ended it. */
void fake_box_go_on(void);
/* Has the VM end by itself. */
void fake_box_crash(void);
/* Closes the box and waits for its last event. Checks that each part was wound up in pairs. */
void fake_box_close(abx_box *box);
/* Empties `fake`. */
void fake_box_reset(void);
