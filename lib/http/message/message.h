/* Describes HTTP messages independently of the version that carries them. */
#pragma once

#include "http/message/headers.h"

enum { ABX__MAX_HEAD = 64 << 10 }; /* a message's first line and fields; also its trailers */
enum { ABX__UNKNOWN_LENGTH = -1 };

/* Zero it to start. `fields` has none that belong to one hop: what they said is in the rest. */
typedef struct abx__head {
  char *method, *target; /* of a request */
  int status;            /* of a response */
  char *reason;          /* of a response; may be NULL */
  abx__headers fields;
  int64_t length;   /* the Content-Length, or ABX__UNKNOWN_LENGTH */
  bool chunked;     /* HTTP/1.1 */
  bool old_version; /* HTTP/1.0 */
  bool closes;      /* the connection ends after this exchange */
  bool websocket;   /* asks for that upgrade, or grants it; no other upgrade is carried */
  bool takes_trailers;
} abx__head;

void abx__head_free(abx__head *head);
/* Reads the fields that frame the message or belong to one hop, and takes the latter out. Returns
 * NULL, or why the message is malformed. */
const char *abx__head_digest(abx__head *head);
/* Host and Content-Length, which each writer puts in itself. */
bool abx__field_is_rewritten(const abx__header *field);

/* A body on its way from one side to the other. */
typedef struct abx__pipe {
  abx__buf data;
  abx__headers trailers;
  bool ended; /* nothing more will be added */
} abx__pipe;

void abx__pipe_free(abx__pipe *pipe);
/* Adds a trailer, unless it is a field that may only come first. Returns false if it is invalid. */
bool abx__pipe_add_trailer(abx__pipe *pipe, const char *name, size_t name_len, const char *value,
                           size_t value_len);

/* Whether a list with commas has this word, in any case and whatever its ";parameters". */
bool abx__list_has_word(const char *list, const char *word);
int abx__headers_copy(abx__headers *to, const abx__headers *from);
/* Whether a response with this status, to this method, has no body whatever its fields say. */
bool abx__response_is_bodiless(const char *method, int status);
