/* Declares the blocking steps of a VM's start. vm.c runs each as a job, one at a time. */
#pragma once

#include "vm/choice.h"
#include "vm/template.h"

typedef struct abx__startup {
  /* What was asked for. */
  const char *cache;
  char *folder;
  abx__vmm_choice choice;
  abx__boot_files boot;
  abx__disk disks[ABX__MAX_DISKS];
  bool writes_little;
  abx__captured captured; /* its `memory` is -1 if there is none, or it has been given up */

  /* What the steps have found. */
  abx__machine machine;
  abx__launch launch;
  abx__template template;
  char template_path[PATH_MAX];
  char version[ABX__VERSION_SIZE]; /* the VMM's, which is asked only before a boot */
  abx__error setback;              /* why a better VMM was passed over; its code is 0 if none was */
  size_t open_disks;               /* in `launch`, which counts them only for a restore */
  int lock, ram;                   /* while a template is built */

  /* Set between steps. */
  int control, channel; /* borrowed from the VMM that runs, or from `connected` */
  bool template_is_new, template_failed;

  /* The control socket, channel and frames of a back end that `uses_vsock`; else -1. */
  int connected[ABX__VMM_FRAMES + 1];
} abx__startup;

/* Needs abx__startup_free() also after a failure. */
int abx__startup_init(abx__startup *startup, const char *cache, const abx__vm_spec *spec,
                      abx__error *error);
/* Chooses the machine and fills `launch`: to restore its template, or else to build that. */
int abx__startup_plan(abx__startup *startup, abx__job *job, abx__error *error);
/* Waits for a guest to boot, saves it as the template, and fills `launch` to restore that. */
int abx__startup_build(abx__startup *startup, abx__job *job, abx__error *error);
/* Restores the template and greets its guest. */
int abx__startup_wake(abx__startup *startup, abx__job *job, abx__error *error);
/* Sets `machine` and `template_path`. */
int abx__startup_choose(abx__startup *startup, abx__vmm_choice *choice, abx__error *error);
/* Greets the guest with `word`, and waits for its answer (wire/handshake.h). */
int abx__startup_greet(abx__dialog *dialog, int channel, const char *word, uint32_t disks,
                       uint32_t announced, abx__error *error);
/* After `failure` of the machine that was chosen: whether to plan again, for another. */
bool abx__startup_fall_back(abx__startup *startup, const abx__error *failure);
/* Leaves `launch.folder`. Accepts being called again. */
void abx__startup_free(abx__startup *startup);
