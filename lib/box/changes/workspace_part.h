/* Declares what the files of the workspace and branch parts share. */
#pragma once

#include <stdatomic.h>

#include "box/changes/workspace.h"
#include "workspace/copy_in/scan.h"
#include "workspace/sets/freeze.h"

struct abx__workspace_state {
  char *root, *store;
  bool copied;          /* the store exists */
  bool read_only;       /* so the disk never changes */
  atomic_bool quiet;    /* no command runs in this VM any more */
  int disk;             /* its index in this VM, or -1 */
  int layer;            /* the same, of the layer */
  bool looked_outside;  /* in this VM; for queued tasks only */
  char at[PATH_MAX];    /* where commands see it */
  json_t *dependencies; /* as abx__find_dependencies() gave them; NULL unless the disk is a layer */
  int64_t copied_at;
  uint32_t owner;  /* of its files */
  abx__list queue; /* the first one runs */
  abx__task next;
  bool has_damage; /* this boot could not repair the disk, and has marked the files */
  bool exporting_branch;
  abx__buf old_roots; /* of char *, from before the folder moved */
  abx__asker asker;
  size_t told[ABX__MENTION_KINDS]; /* see abx__scan_report() */
};

/* Work on the store, one piece at a time. It is tried first without a guest unless one is running;
 * if it then gives ABX_EAGAIN, it runs again once there is one. */
typedef struct abx__workspace_task {
  /* In a job. `guest` is NULL, or is ready for a request. */
  int (*work)(abx__job *job, abx__transfer *guest, void *user, abx__error *error);
  void (*done)(void *user, const abx__error *error);
  void *user;
  bool in_step;    /* part of `attach` or `stopping`: the guest is there, whatever the state */
  bool host_first; /* try without the guest even if it is running */
} abx__workspace_task;

/* As the functions of box/changes/workspace.h. */
int abx__workspace_enqueue(abx_box *box, abx_op *op, const abx__workspace_task *spec,
                           abx__error *error);
void abx__workspace_await_guest(abx_op *op);

/* From a task's `work`. */
int abx__workspace_freeze_now(abx_box *box, abx__job *job, abx__transfer *guest, json_t *named,
                              abx__changeset **out, abx__error *error);
/* Once no command runs any more, notes what they made outside the workspace. */
int abx__workspace_look_outside(abx_box *box, abx__transfer *guest, abx__error *error);

void abx__workspace_check_saved(abx_op *op, void (*answer)(abx_op *op, const abx__error *error));
void abx__workspace_refresh(abx_op *op);
void abx__workspace_set_folder(abx_op *op);
/* Fails for a folder that the box must not get. */
int abx__workspace_check_root(const abx_box *box, const char *root, abx__error *error);
