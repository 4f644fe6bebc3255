/* Blocking talk with a VMM or its guest, under one deadline. For jobs. */
#pragma once

#include "core/buf.h"

typedef struct abx__dialog {
  uint64_t deadline_ms, allowed_ms;
} abx__dialog;

abx__dialog abx__dialog_begin(uint64_t allowed_ms);
/* `passed` is a descriptor to send along, or -1. */
int abx__dialog_write(abx__dialog *dialog, int fd, const void *data, size_t len, int passed,
                      abx__error *error);
int abx__dialog_read(abx__dialog *dialog, int fd, void *data, size_t len, abx__error *error);
/* These append, up to out->max. The first takes nothing past the line's end. */
int abx__dialog_read_line(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error);
int abx__dialog_read_rest(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error);
