/* Declares how a box records its fetches and pushes. */
#pragma once

#include "policy/owner.h"

/* Writes the audit records, and tells the user of a refusal. `box` is the abx_box. */
void abx__box_note_git_access(void *box, const abx__git_access *access);
