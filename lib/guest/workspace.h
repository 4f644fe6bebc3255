/* The "workspace" service, which files/transfer.h describes. It runs in a child, as root. */
#pragma once

#include "files/transfer.h"

typedef struct guest_workspace {
  abx__transfer channel;
  int root;          /* the bare disk, whatever has been mounted over or in it */
  int64_t copied_at; /* the ctime of all that the host put there */
  abx__buf rules, known;
} guest_workspace;

int guest_workspace_scan(guest_workspace *workspace, abx__error *error);
/* `first` is the body of the first PUT. */
int guest_workspace_put(guest_workspace *workspace, abx__cur first, abx__error *error);
void guest_workspace_checkpoint(guest_workspace *workspace, uint32_t wanted);
int guest_workspace_probe(guest_workspace *workspace, abx__error *error);
/* Sends REPOSITORY and its REF records. */
void guest_workspace_refs(guest_workspace *workspace, const char *folder);
int guest_workspace_objects(guest_workspace *workspace, const char *folder, abx__error *error);

/* Sends the file or link at `path` under the name `as`. Returns 0 if there is none, 1, or an error.
 */
int guest_workspace_send(guest_workspace *workspace, const char *path, const char *as,
                         abx__error *error);
