/* The blocking steps of a VM's start. vm.c runs each as a job, one at a time. */
#pragma once

#include "vm/accel.h"
#include "vm/template.h"

typedef struct abx__startup {
  /* What was asked for. */
  const char *cache;
  char *vmm_name;
  abx__accel accel;
  abx__boot_files boot;
  abx__disk disks[ABX__MAX_DISKS];

  /* What the steps have found. */
  abx__machine machine;
  abx__launch launch;
  abx__template template;
  char template_path[PATH_MAX];
  const abx__kvm_obstacle *obstacle;
  size_t open_disks; /* in `launch`, which counts them only for a restore */
  int lock, ram;     /* while a template is built */

  /* Set between steps. */
  int control, channel; /* borrowed from the VMM that runs */
  bool template_is_new, template_failed, kvm_failed;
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
/* Accepts being called again. */
void abx__startup_free(abx__startup *startup);
