/* Declares a virtual machine, as the rest of the library sees it: disks go in and two byte streams
 * come out. Nothing outside this folder knows which VMM runs. */
#pragma once

#include "loop/job.h"

/* What kernel/kernel.h finds and assembles. */
typedef struct abx__boot_files {
  char *vmlinux, *initramfs;
  char *identity;   /* changes whenever either does */
  bool has_busybox; /* in the initramfs: wire/root.h */
} abx__boot_files;

/* Disk i is /dev/vd('a' + i) in the guest. */
typedef struct abx__disk {
  char *path;
  bool read_only;
  /* The first disk only: a layer that was just made, for a built-in image. It may be replaced by
   * another such, which the guest has mounted already (guest/boot/root.c). */
  bool blank;
} abx__disk;

enum { ABX__MAX_DISKS = 16 };

/* A running guest that was saved, less its disks. */
typedef struct abx__captured {
  int memory;     /* a sparse file */
  abx__buf state; /* the rest; empty if this VMM or host could not save it */
} abx__captured;

/* How a notice begins when a captured guest cannot go on. */
#define ABX__FROM_DISKS "the box starts from its saved disks, without the processes that it had: "

typedef struct abx__vm_spec {
  const char *vmm, *accel; /* NULL: the best that works */
  const abx__boot_files *boot;
  const char *folder; /* the box's own, for the VMM's files */
  uint32_t cpus;
  uint64_t memory;
  const abx__disk *disks;
  size_t disk_count;
  bool writes_little; /* so it may run on a host's disk that is nearly full */
  /* The guest to go on from, with `disks` as it left them; or NULL. If it does not fit this
   * machine, or does not wake, a notice says so and a new guest starts. */
  const abx__captured *captured;
} abx__vm_spec;

typedef struct abx__vm abx__vm;

typedef struct abx__vm_events {
  /* The agent has fresh entropy, the time and its disks. Takes both sockets: `channel` speaks
   * wire/mux.h, and `frames` carries the Ethernet frames of the guest's eth0, each after its length
   * as a big-endian u32. They may show their end a moment before `ended` tells why. */
  void (*ready)(void *user, int channel, int frames);
  /* Once, last; the VMM is gone and the handle is freed. `error` is NULL after abx__vm_kill(), and
   * otherwise has the last output of the VMM or the guest's kernel. */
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
/* Once ready: whether the guest is the captured one. */
bool abx__vm_resumed(const abx__vm *vm);
/* Once the guest runs: whether it does so without KVM. */
bool abx__vm_emulated(const abx__vm *vm);

typedef struct abx__capture_spec {
  int channel;             /* on which the guest has parked (wire/park.h) */
  abx__captured *captured; /* to fill; its `memory` is an empty file */
  /* In a job, once `captured` is filled, while nothing writes to the disks. */
  int (*while_paused)(void *user, abx__error *error);
  /* Once, before the VM's `ended`. The guest has been greeted and goes on, or else the VM is
   * ending. Takes `channel` and `frames`, which are -1 unless they replace those of `ready`. */
  void (*done)(void *user, const abx__error *error, int channel, int frames);
  void (*report)(void *user, uint32_t kind, json_t *value);
  void *user;
} abx__capture_spec;

/* Once ready, and one at a time. On failure nothing is called. */
int abx__vm_capture(abx__vm *vm, const abx__capture_spec *spec, abx__error *error);
