/* A virtual machine, as the rest of the library sees it: disks go in and two byte streams come out.
 * Nothing outside this folder knows which VMM runs. */
#pragma once

#include "core/job.h"

/* What image/kernel.h finds and assembles. */
typedef struct abx__boot_files {
  char *vmlinux, *initramfs;
  char *identity; /* changes whenever either does */
} abx__boot_files;

/* Disk i is /dev/vd('a' + i) in the guest. */
typedef struct abx__disk {
  char *path;
  bool read_only;
} abx__disk;

enum { ABX__MAX_DISKS = 16 };

typedef struct abx__vm_spec {
  const char *vmm, *accel; /* NULL: the best that works */
  const abx__boot_files *boot;
  const char *folder; /* the box's own, for the VMM's files */
  uint32_t cpus;
  uint64_t memory;
  const abx__disk *disks;
  size_t disk_count;
} abx__vm_spec;

typedef struct abx__vm abx__vm;

typedef struct abx__vm_events {
  /* The agent has fresh entropy, the time and its disks. Takes both sockets: `channel` speaks
   * wire/mux.h, and `frames` carries the Ethernet frames of the guest's eth0, each after its length
   * as a big-endian u32. They may show their end a moment before `ended` tells why. */
  void (*ready)(void *user, int channel, int frames);
  /* Once, last; the VMM is gone and the handle is freed. `error` is NULL after abx__vm_kill(), and
   * otherwise has the last words of the VMM or the guest's kernel. */
  void (*ended)(void *user, const abx__error *error);
  /* ABX_EVENT_NOTICE and ABX_EVENT_PROGRESS; `value` is borrowed. */
  void (*report)(void *user, uint32_t kind, json_t *value);
} abx__vm_events;

/* Copies `spec`. On failure nothing is called. */
int abx__vm_start(abx_ctx *ctx, const abx__vm_spec *spec, const abx__vm_events *events, void *user,
                  abx__vm **out, abx__error *error);
void abx__vm_kill(abx__vm *vm);
/* Once ready: vmm, accel, pid, landlock. For the caller to release. */
json_t *abx__vm_describe(const abx__vm *vm);
