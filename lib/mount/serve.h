/* Defines what passes between a mount's owner and its helper, and declares the helper's side.
 *
 * The helper gets a socket, the file of mount/setup.h, and a socket for answers to its questions.
 * On the first come a blob with the state to start from, and then the guest's bytes. It answers in
 * steps, each of which the owner takes whole or not at all. So a helper may end at any moment: the
 * next one gets the state after the last step, and the requests that no step has answered. */
#pragma once

#include "core/buf.h"

/* A step is a u8 kind, u32 `used`, u32 `partial`, and the blobs `reply` and `state`. */
typedef struct abx__mount_step {
  enum {
    ABX__MOUNT_ADDS_STATE,
    ABX__MOUNT_REPLACES_STATE,
    ABX__MOUNT_RENEW,     /* it has ended, since a file that it was allowed has been replaced */
    ABX__MOUNT_NEEDS_GIT, /* it has ended, since it cannot read repositories */
    ABX__MOUNT_ASKS,      /* for abx__tracked_name() of the path in `reply`: a u16 offset, or 0 */
    ABX__MOUNT_FAILED,    /* for good; `reply` has the reason */
  } kind;
  uint32_t used;    /* of the guest's bytes */
  uint32_t partial; /* the bytes after those, if it has read them and they are no whole request */
  abx__cur reply, state;
} abx__mount_step;

/* Serves until the owner hangs up. */
_Noreturn void abx__mount_serve(void);
/* abx__tracked_name(), by way of the owner. The repository may lie outside the jail. */
const char *abx__mount_ask_tracked_name(const char *path);
/* Ends the helper, in the middle of a request too, with RENEW or NEEDS_GIT. */
_Noreturn void abx__mount_give_way(uint8_t kind);
