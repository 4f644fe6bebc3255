/* Parses and writes HTTP/1.1. No I/O. A message is never passed on as it came: it is parsed
 * strictly and written out again, so that we and the next reader cannot disagree about where it
 * ends. */
#pragma once

#include "http/message/message.h"

typedef enum abx__h1_kind { ABX__H1_REQUEST, ABX__H1_RESPONSE } abx__h1_kind;

/* Zero it for each connection. */
typedef struct abx__h1_parser {
  const char *why; /* after a failure */

  /* Private. */
  size_t scanned;
  uint64_t left;
  enum {
    ABX__H1_DONE,
    ABX__H1_COUNTED,
    ABX__H1_UNTIL_CLOSE,
    ABX__H1_CHUNK_SIZE,
    ABX__H1_CHUNK_DATA,
    ABX__H1_CHUNK_END,
    ABX__H1_TRAILERS,
  } state;
} abx__h1_parser;

/* Consumes a head from `in`. 1 when it is complete, 0 when more is needed, or ABX_EPROTO or
 * ABX_ELIMIT. Free `head`, which starts zeroed, in any case. */
int abx__h1_read_head(abx__h1_parser *parser, abx__h1_kind kind, abx__buf *in, abx__head *head);
/* Call it after a head that may have a body. */
void abx__h1_expect_body(abx__h1_parser *parser, const abx__head *head);
/* Moves what there is of the body from `in` to `out`, and sets out->ended at its end. `closed` says
 * that nothing will be added to `in`. 0 or ABX_EPROTO. */
int abx__h1_read_body(abx__h1_parser *parser, abx__buf *in, bool closed, abx__pipe *out);

/* All but Host and Content-Length. */
void abx__h1_write_fields(abx__buf *out, const abx__headers *fields);
/* Moves up to `max` bytes from `body`, and returns how many. */
size_t abx__h1_write_body(abx__buf *out, abx__pipe *body, size_t max, bool chunked);
void abx__h1_write_last_chunk(abx__buf *out, const abx__headers *trailers);
const char *abx__h1_reason(int status);
