/* Overwrites secrets with asterisks in a stream. No I/O.
 *
 * The output is as long as the input, so lengths and frames stay valid. Only an unfinished word
 * that starts with a secret's first four bytes is held back for the next piece. A tail of up to
 * three bytes is not: a message that merely ends in a secret's first letter would stall a
 * conversation. If such a tail does go on to be the secret, those bytes have been shown, and the
 * rest is masked. */
#pragma once

#include "http/message/headers.h"

enum { ABX__MIN_MASKED = 4, ABX__MAX_SHOWN = 3 };

/* Zero it to start. */
typedef struct abx__masker {
  abx__buf patterns;   /* blobs */
  abx__buf seen, made; /* the end of the input, and the same with masks */
  size_t held;         /* how much of that has not been given out */
  bool found;          /* it has masked something in the stream */
} abx__masker;

/* A pattern has no newline; one under ABX__MIN_MASKED bytes is ignored. */
void abx__masker_add(abx__masker *masker, const void *pattern, size_t len);
/* Adds each spelling of a secret: as it is, in a URL, in JSON, and at any place inside base64. */
void abx__masker_add_secret(abx__masker *masker, const char *value);
/* Adds the patterns of another. */
void abx__masker_add_all(abx__masker *masker, const abx__masker *other);
/* Running out of memory sets out->bad. */
void abx__masker_feed(abx__masker *masker, const void *data, size_t len, abx__buf *out);
/* Gives out what was held back. What follows is a new stream. */
void abx__masker_finish(abx__masker *masker, abx__buf *out);
/* Masks something whole, in place, apart from the stream. */
void abx__masker_apply(const abx__masker *masker, void *data, size_t len);
void abx__masker_apply_fields(const abx__masker *masker, abx__headers *fields);
void abx__masker_free(abx__masker *masker);

/* The same for the frames that a WebSocket server sends: a secret may be split over a message's
 * fragments, and nothing is held back past a message's end. Zero it to start. */
typedef struct abx__frame_masker {
  abx__buf header;  /* the one being read, with the payload if it is a control frame's */
  abx__buf waiting; /* headers that wait behind held bytes: u64 position, blob */
  abx__buf payload; /* masked, and not yet given out */
  uint64_t left;    /* of this frame's payload */
  uint64_t taken, given;
  bool is_last; /* this frame ends its message */
} abx__frame_masker;

/* False for frames whose payload cannot be read: compressed, masked or malformed ones. */
bool abx__frame_masker_feed(abx__frame_masker *frames, abx__masker *masker, const void *data,
                            size_t len, abx__buf *out);
void abx__frame_masker_free(abx__frame_masker *frames);
