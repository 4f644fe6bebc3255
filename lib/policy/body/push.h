/* Reads the ref updates that open a git push, and judges them. SSH and HTTP carry the same bytes,
 * which gitprotocol-pack(5) describes. The pack that follows is not read. No I/O. */
#pragma once

#include "core/json.h"

enum { ABX__MAX_PUSH_HEAD = 1 << 20 }; /* all that comes before the pack */

#define ABX__PUSH_CUT_SHORT "the push ends within its ref updates"

/* Zero it to start. */
typedef struct abx__push {
  json_t *updates; /* [{ref, old, new}]; judging adds `reason` to those that it refuses */
  json_t *options; /* [string] */
  size_t len;      /* of what has been read */
  bool wants_report, wants_sideband, has_options;
  enum { ABX__PUSH_UPDATES, ABX__PUSH_OPTIONS, ABX__PUSH_READ } stage;
} abx__push;

/* `stream` is all that has come so far, and reading goes on where it stopped. ABX_EAGAIN asks for
 * more. It refuses whatever a server might read in another way. */
int abx__push_read(abx__push *push, abx__cur stream, abx__error *error);
/* `limits` lists the `push` of each rule: {refs, delete, options} with globs, or true. Fails if
 * any part of the push is not allowed. */
int abx__push_judge(abx__push *push, const json_t *limits, abx__error *error);
/* Appends what a server would answer to reject each update. False if git has asked for no report.
 */
bool abx__push_reject(const abx__push *push, const char *reason, abx__buf *out);
void abx__push_free(abx__push *push);
