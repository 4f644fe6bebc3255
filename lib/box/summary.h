/* Tells what a listing shows of a box, from its folder alone, so that no owner or VM is needed. */
#pragma once

#include "core/json.h"

/* For the owner. Takes `ports`, the list of those that are published now. */
void abx__summary_save_ports(const char *folder, json_t *ports);
/* Adds `size`, `ports`, `questions`, `changes` and `changes_current` to what
 * abx__record_describe() gave. What cannot be read is left out. Blocking. */
void abx__summary_add(const char *folder, json_t *info);
