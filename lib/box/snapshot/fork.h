/* Makes a new box that takes its state from another. The source's holder, in whichever process,
 * puts a copy in a staging folder of ours; the fork installs that, and then starts like any other
 * box. */
#pragma once

#include "box/box.h"

/* Before a new box is claimed: makes it a fork, which needs abx__fork_free() even after a failure.
 */
int abx__fork_plan(abx_box *box, const abx_box *source, abx__error *error);
/* Asks the source for its state. */
void abx__fork_begin(abx_box *box, abx_box *source);
/* Once its policy is loaded: adds the rules that were added to the source while it ran. */
int abx__fork_inherit_rules(abx_box *box, abx__error *error);
/* Accepts a box that is no fork. */
void abx__fork_free(abx_box *box);

/* Notes a rule that has been added to a running box, for its forks. */
void abx__fork_note_rule(abx_box *box, bool allows, json_t *rule);
