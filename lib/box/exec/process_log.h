/* Turns what the guest says of its processes into audit records. No I/O. */
#pragma once

#include "core/json.h"

/* Takes one entry of wire/process_log.h from `entries`, which turns bad if that is malformed. NULL
 * then, or when out of memory. */
json_t *abx__process_record(abx__cur *entries);
/* The record that says that processes are missing. */
json_t *abx__process_record_lost(const char *reason);
