/* Sends the user's edits into a box. Blocking. */
#pragma once

#include "files/freeze.h"
#include "files/scan.h"

/* `scan` has been run. Without a guest it gives ABX_EAGAIN if there is anything to send.
 * Result: sent ([{path, change, merged}]) and conflicts ([{path, reason}]). */
int abx__refresh(const abx__freeze_spec *spec, abx__scan *scan, json_t **result, abx__error *error);
