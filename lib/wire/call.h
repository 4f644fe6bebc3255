/* Lets a job put requests to a helper of its own, and wait for the answers. Blocking.
 *
 * They exchange the records of wire/transfer.h, on the helper's first descriptor. Bytes of any
 * length go as DATA..., END. A role numbers its own kinds of record from ABX__CALL_FIRST_KIND. */
#pragma once

#include "loop/helper.h"
#include "wire/transfer.h"

enum {
  ABX__CALL_FAILED = 2, /* u8 the code without its sign, string the message */
  ABX__CALL_FIRST_KIND,
};

/* ---- The owner's end ------------------------------------------------------------------------- */

/* Zero it to start, and keep it to one thread. Requests are written to `channel`. */
typedef struct abx__call {
  abx__transfer channel;
  bool is_open; /* false again once the helper has died, stalled or talked nonsense */
  abx__helper_process helper;
  abx__job *job;
  uint64_t patience_ms;
} abx__call;

/* The helper gets `spec->fds` after the channel. It has stalled once it is silent for
 * `patience_ms`. `job` may be NULL. */
int abx__call_open(abx__call *call, abx__job *job, const abx__helper_spec *spec,
                   uint64_t patience_ms, abx__error *error);
/* Sends what is queued, and returns the next record's kind. FAILED becomes an error. */
int abx__call_receive(abx__call *call, abx__cur *body, abx__error *error);
/* Appends DATA..., END to `out`. More than out->max is nonsense. */
int abx__call_receive_whole(abx__call *call, abx__buf *out, abx__error *error);
/* Ends the helper, for an answer that is malformed or untrue. */
int abx__call_nonsense(abx__call *call, abx__error *error);
/* Ends the helper, if there is one. */
void abx__call_close(abx__call *call);

/* ---- call_records.c, which helpers link too ---------------------------------------------------
 */

void abx__call_send_whole(abx__transfer *channel, const void *data, size_t len);
/* For a helper. Replaces what `out` holds with DATA..., END. */
int abx__call_read_whole(abx__transfer *channel, abx__buf *out, abx__error *error);
void abx__call_send_failure(abx__transfer *channel, const abx__error *error);
