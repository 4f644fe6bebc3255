/* Declares the "workspace" service, which wire/transfer.h describes. It runs in a child, as
 * root. */
#pragma once

#include <limits.h>

#include "wire/transfer.h"

typedef struct guest_workspace {
  abx__transfer channel;
  int root;           /* the bare disk, whatever has been mounted over or in it */
  bool is_layer;      /* of an overlay, above dependencies */
  int64_t copied_at;  /* the ctime of all that the host put there */
  uint64_t set_up_at; /* in nanoseconds, or 0 */
  char at[PATH_MAX];  /* where commands see it */
  abx__buf rules, known, in_baseline, named;
} guest_workspace;

int guest_workspace_scan(guest_workspace *workspace, bool only_named, abx__error *error);
/* `layer` is the top of the layer's disk, or -1. `given` has the strings of the request. */
void guest_workspace_outside(guest_workspace *workspace, int layer, abx__cur given);
/* `first` is the body of the first PUT. */
int guest_workspace_put(guest_workspace *workspace, abx__cur first, abx__error *error);
void guest_workspace_checkpoint(guest_workspace *workspace, uint32_t wanted);
int guest_workspace_probe(guest_workspace *workspace, abx__error *error);
/* `first` is the body of the first UPDATE. */
int guest_workspace_update(guest_workspace *workspace, abx__cur first, abx__error *error);
int guest_workspace_get(guest_workspace *workspace, abx__cur request, abx__error *error);
/* `ids` is a list of strings. Adding says whether the id is new. Sending adds the parents. */
bool guest_commits_add(abx__buf *ids, const char *id);
void guest_commits_send(guest_workspace *workspace, const char *folder, abx__buf *ids);
/* Sends REPOSITORY and its REF and COMMIT records. */
void guest_workspace_refs(guest_workspace *workspace, const char *folder);
int guest_workspace_objects(guest_workspace *workspace, const char *folder, abx__error *error);

/* Sends the file or link at `path` under the name `as`. Returns 0 if there is none, 1, or an error.
 */
int guest_workspace_send(guest_workspace *workspace, const char *path, const char *as,
                         abx__error *error);
void guest_workspace_leftover(guest_workspace *workspace, int kind, const char *path);

/* The rest of a guest path that lies in the workspace under one of its names, or NULL. */
const char *guest_workspace_inside(const guest_workspace *workspace, const char *path);
/* Follows no link. With `make`, it makes the missing folders for the disk's owner. Sets errno. */
int guest_workspace_open_parent(const guest_workspace *workspace, const char *path, bool make);
/* Appends a regular file. False if it is anything else, or is larger than out->max. */
bool guest_workspace_read(int folder, const char *path, abx__buf *out);
/* Whether a file is as the host copied it in; whether it was written after `setup`. */
bool guest_workspace_is_copy(const guest_workspace *workspace, const struct stat *status);
bool guest_workspace_is_new(const guest_workspace *workspace, const struct stat *status);
