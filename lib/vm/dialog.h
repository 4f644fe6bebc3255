/* Exchanges messages with a VMM or its guest, blocking until one deadline. For jobs. */
#pragma once

#include "core/buf.h"

typedef struct abx__dialog {
  uint64_t deadline_ms, allowed_ms;
} abx__dialog;

/* A host on which $AGENTBOX_HANG_TIMEOUT_MS is raised gets that much longer. */
abx__dialog abx__dialog_begin(uint64_t allowed_ms);
/* One that lasts a `parts`th as long, and ends no later. */
abx__dialog abx__dialog_part(const abx__dialog *whole, unsigned parts);
/* Sleeps. Fails past the deadline, or if `lifeline`, which should be silent, becomes readable. */
int abx__dialog_pause(abx__dialog *dialog, int lifeline, int ms, abx__error *error);
/* `passed` is a descriptor to send along, or -1. */
int abx__dialog_write(abx__dialog *dialog, int fd, const void *data, size_t len, int passed,
                      abx__error *error);
int abx__dialog_read(abx__dialog *dialog, int fd, void *data, size_t len, abx__error *error);
/* Reads one of the words of wire/handshake.h. */
int abx__dialog_expect(abx__dialog *dialog, int channel, const char *word, abx__error *error);
/* These append, up to out->max. The first takes nothing past the line's end. */
int abx__dialog_read_line(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error);
int abx__dialog_read_rest(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error);
