/* Declares one VMM process, with its sockets and its stderr tail. For the loop's thread. */
#pragma once

#include "vm/backend.h"

typedef struct abx__vmm abx__vmm;

/* `exited` comes once. Until the handle is freed, no socket shows its end. */
int abx__vmm_start(abx_ctx *ctx, const abx__launch *launch, void (*exited)(void *user), void *user,
                   abx__vmm **out, abx__error *error);
/* Our end of ABX__VMM_CONTROL, _CHANNEL or _FRAMES: borrowed, or taken. */
int abx__vmm_socket(const abx__vmm *vmm, int which);
int abx__vmm_take_socket(abx__vmm *vmm, int which);
/* Ends the sockets that have not been taken, which wakes a job that waits on one. */
void abx__vmm_hang_up(abx__vmm *vmm);
/* Drops what it has complained of so far, which would not explain its end. */
void abx__vmm_forget_errors(abx__vmm *vmm);
/* 0 once it has exited. */
int abx__vmm_pid(const abx__vmm *vmm);
void abx__vmm_kill(abx__vmm *vmm);
/* Stops the process, or lets it go on. Unlike a request to pause, that holds back the writes that
 * the guest has queued. */
void abx__vmm_suspend(abx__vmm *vmm, bool suspended);
/* Once it has exited: why, with its stderr tail. `reason`, which may be NULL, is why we killed it.
 */
void abx__vmm_explain(const abx__vmm *vmm, const abx__error *reason, abx__error *out);
/* Once it has exited. Accepts NULL. */
void abx__vmm_free(abx__vmm *vmm);
