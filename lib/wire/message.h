/* Frames the messages between a box's owner and its network helper. No I/O.
 *
 * A message is: kind u8, id u32, length u32, body. */
#pragma once

#include "core/buf.h"

enum { ABX__MESSAGE_HEADER = 9 };

typedef struct abx__message {
  uint8_t kind;
  uint32_t id;
  abx__cur body;
} abx__message;

/* Append the body between these two. The second takes what the first returned. */
size_t abx__message_begin(abx__buf *out, uint8_t kind, uint32_t id);
void abx__message_end(abx__buf *out, size_t start);
void abx__message_add(abx__buf *out, uint8_t kind, uint32_t id, const void *body, size_t len);

/* Moves past the next message: 1 if it is whole, 0 if more is needed, or -1 if its body is longer
 * than `max`. */
int abx__message_take(abx__cur *in, size_t max, abx__message *out);
