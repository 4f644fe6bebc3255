/* Reads the git objects that were written after the first copy, as plain files. */
#pragma once

#include "guest/workspace/workspace.h"

typedef struct guest_objects {
  const guest_workspace *workspace;
  int folder;
  size_t id_size;
  abx__buf packs;
} guest_objects;

/* `top` is the work tree's path in the workspace. */
void guest_objects_open(guest_objects *objects, const guest_workspace *workspace, const char *top,
                        size_t id_size);
void guest_objects_close(guest_objects *objects);

typedef enum guest_found { GUEST_NOT_FOUND, GUEST_LOOSE, GUEST_PACKED } guest_found;
/* `id` is in hex. Replaces what `out` holds, within its `max`. */
guest_found guest_objects_read_commit(const guest_objects *objects, const char *id, abx__buf *out);
