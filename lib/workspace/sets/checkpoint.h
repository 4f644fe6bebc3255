/* Keeps a guest's disk from falling behind what the host has seen of it. Blocking.
 *
 * Before the host relies on the guest's files, the guest writes a number on its disk and flushes
 * it all. The host then stores that number. A disk that boots with a lower one has lost writes,
 * whatever the guest said, and the host puts back the files that it knows. */
#pragma once

#include "workspace/sets/freeze.h"

/* Call it after a scan that found anything, before its set is published. */
int abx__checkpoint_after_scan(const char *store, abx__transfer *guest, abx__error *error);
/* Call it before the baseline moves. The latest set, `set`, does not know of the new `paths`. */
int abx__checkpoint_after_delivery(const char *store, abx__transfer *guest, const char *set,
                                   json_t *paths, abx__error *error);

/* A mark that commands may be writing to the disk. One that is found at boot means a crash. */
int abx__checkpoint_set_in_use(const char *store, bool in_use, abx__error *error);
/* False if nothing has happened that the disk could have lost. */
bool abx__checkpoint_needs_check(const char *store);
/* For a guest that has just booted and runs no command yet. Replaces each file that is older than
 * the host's last sight of it, or that a crash left blank. Appends to `damaged` the paths that
 * may still be out of date: those that it failed to write, and those that it has never seen. */
int abx__checkpoint_check(const abx__freeze_spec *spec, json_t *damaged, abx__error *error);
