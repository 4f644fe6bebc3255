/* A replay is bounded, and never asks the terminal where its cursor is or what it is. */
#include <stdlib.h>

#include "box/scrollback.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static const char *const questions[] = {"\33[6n", "\33[c", "\33]11;?", "\33P+q", "\33Z"};
  static const uint8_t padding[ABX__SCROLLBACK_SIZE];
  abx__scrollback scrollback = {0};
  abx__scrollback_add(&scrollback, data, len);
  /* Pushes the first half out, so that its modes are read. */
  abx__scrollback_add(&scrollback, padding, sizeof padding - ABX__MIN(len / 2, sizeof padding));
  for (int round = 0; round < 2; round++) {
    abx__buf replay = {0};
    abx__scrollback_replay(&scrollback, &replay);
    if (replay.len > ABX__SCROLLBACK_SIZE + 10 * ABX__SCROLLBACK_MODES) abort();
    for (size_t i = 0; replay.len && i < sizeof questions / sizeof *questions; i++) {
      if (memmem(replay.data, replay.len, questions[i], strlen(questions[i]))) abort();
    }
    abx__buf_free(&replay);
    abx__scrollback_add(&scrollback, data, len);
  }
  abx__scrollback_free(&scrollback);
  return 0;
}
