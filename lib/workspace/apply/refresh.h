/* Sends the user's edits and commits into a box. Blocking. */
#pragma once

#include "workspace/apply/journal.h"
#include "workspace/copy_in/scan.h"
#include "workspace/sets/freeze.h"

/* `scan` has been run with `journal` open, so that no undo passes for the user's own edits. That is
 * closed before the guest can keep us waiting. Without a guest it gives ABX_EAGAIN if there is
 * anything to send. The result is that of abx_box_refresh(). */
int abx__refresh(const abx__freeze_spec *spec, abx__scan *scan, abx__journal *journal,
                 json_t **result, abx__error *error);
