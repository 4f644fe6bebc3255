/* Keeps the latest output of a terminal program, from which a terminal that attaches is redrawn. */
#pragma once

#include "core/buf.h"

enum { ABX__SCROLLBACK_SIZE = 256 * 1024, ABX__SCROLLBACK_MODES = 32 };

/* Zero it to start. */
typedef struct abx__scrollback {
  abx__buf recent;
  /* The private modes (ESC [ ? N h or l) that dropped output left set or reset. */
  struct abx__terminal_mode {
    uint16_t number;
    char state;
  } modes[ABX__SCROLLBACK_MODES];
  size_t mode_count;
} abx__scrollback;

void abx__scrollback_add(abx__scrollback *self, const uint8_t *data, size_t len);
/* Appends the commands for those modes, then the output less what would make a terminal answer or
 * ring again. */
void abx__scrollback_replay(const abx__scrollback *self, abx__buf *out);
void abx__scrollback_free(abx__scrollback *self);
