/* Resumes a guest that was captured while it ran. The box's folder then has resume/, with
 *
 *   resume.json   the host name, volumes and main command, and the layout that the memory needs
 *   memory, vm    what vm/vm.h captured
 *   mounts        the files that the guest had looked up in the mount servers
 *   disk-N        a copy of each volume
 *   set           if it came from a snapshot: the id of the workspace's change set
 *
 * It serves one VM, and is deleted before any VM may touch the disks. */
#pragma once

#include <limits.h>

#include "box/box.h"

enum { ABX__RESUME_VERSION = 1 };

/* From the first `prepare` until `detach`. Other boxes have none. */
typedef struct abx__resume_state {
  char folder[PATH_MAX];
  json_t *facts;
  abx__buf mounts;
  abx__captured captured; /* its `memory` is -1 unless the guest is to go on from it */
} abx__resume_state;

/* Whether the box was restored and has not started. Nothing may write to its disks meanwhile. */
bool abx__resume_is_pending(const abx_box *box);
/* Blocking, once the plan is whole. What a guest's memory relies on, by the policy's key for it. */
json_t *abx__resume_layout(const abx_box *box);
/* Blocking. Puts the captured volume that was mounted at `at` in the new file `path`. Gives 1 if
 * there was one, and else 0. */
int abx__resume_take_volume(const abx_box *box, const char *at, const char *path,
                            abx__error *error);
/* The last `prepare`: decides whether the memory fits, and deletes the folder. */
int abx__resume_decide(abx_box *box, abx__job *job, abx__error *error);

/* root.c, while there is a VM. */
const char *abx__root_hostname(const abx_box *box);
/* The steps that made its root and mounts, without `files`. */
abx__cur abx__root_layout(const abx_box *box);
/* Blocking, while the guest is paused. Appends what `mounts` holds. */
void abx__root_save_mounts(abx_box *box, abx__buf *out);

/* network.c. Takes `frames`, in place of the socket that a capture has ended. */
void abx__box_reconnect_network(abx_box *box, int frames);
