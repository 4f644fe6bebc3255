/* Provides a small workspace that has been copied into a store, and a guest that says what it is
 * told to. */
#pragma once

#include "workspace/sets/freeze.h"

/* The workspace has a ("one\n"), dir/b ("two\n"), and a .gitignore that covers *.log. */
typedef struct store_rig {
  char root[PATH_MAX], store[PATH_MAX];
  abx__limits limits;
  abx__transfer script; /* its `out` is the guest's answer so far */
  abx__error error;
} store_rig;

/* Beneath `folder`. Aborts if it cannot. */
void store_rig_start(store_rig *rig, const char *folder);

/* Records for the answer, which starts with a summary of nothing. */
void store_rig_file(store_rig *rig, const char *path, uint32_t mode, const char *text);
void store_rig_tracked(store_rig *rig, const char *path);
void store_rig_gone(store_rig *rig, const char *path);
/* Freezes with that answer, or with these bytes as the whole answer. */
int store_rig_freeze(store_rig *rig, abx__changeset **out);
int store_rig_freeze_bytes(store_rig *rig, const void *data, size_t len, abx__changeset **out);
