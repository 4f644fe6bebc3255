/* Watches the control socket of a running VM, and the host's disk. When that fills, the guest is
 * paused rather than lose its writes: by a VMM that can, and else by us, just before. We say so,
 * keep trying, and in the end give up. */
#pragma once

#include "vm/startup.h"
#include "vm/vmm.h"

typedef struct abx__monitor abx__monitor;

typedef struct abx__monitor_events {
  void (*notice)(void *user, const char *topic, const char *text);
  void (*failed)(void *user, const abx__error *error);
} abx__monitor_events;

/* Takes `control`, also when it fails. `vmm` must outlast it. */
abx__monitor *abx__monitor_new(abx_ctx *ctx, const abx__startup *startup, abx__vmm *vmm,
                               int control, const abx__monitor_events *events, void *user);
/* Gives the socket to a job, and neither reads nor writes it meanwhile. */
int abx__monitor_lend(abx__monitor *monitor);
void abx__monitor_take_back(abx__monitor *monitor);
/* Accepts NULL. Not from one of its events. */
void abx__monitor_free(abx__monitor *monitor);
