/* Filters a bound host's response: it masks secrets, also inside a compressed body, and looks for
 * tokens that the host issues. No I/O. */
#pragma once

#include "http/message/message.h"
#include "secrets/credentials.h"
#include "secrets/recode.h"

/* Zero it to start. */
typedef struct abx__filter {
  abx__masker masker;
  abx__pipe out;

  /* Private. */
  abx__inflater *inflater;
  abx__recoder recoder;
  abx__frame_masker frames;
  abx__buf inflated, document;
  bool is_websocket, seeks_tokens;
} abx__filter;

/* Edits a request so that its response can be read. */
int abx__filter_request(abx__headers *fields);
/* Masks the head, and edits it to match the body that will come out. Returns NULL, or why not. */
const char *abx__filter_head(abx__filter *filter, const abx__credentials *request,
                             abx__head *response, bool has_body);
/* Moves a bounded piece from `in` to filter->out. 1 if it moved anything, 0 if not, ABX_EPROTO
 * for damage, or ABX_ELIMIT for a secret that it cannot mask. */
int abx__filter_step(abx__filter *filter, const abx__credentials *request, abx__pipe *in);
/* How many bytes of the body it holds. */
size_t abx__filter_size(const abx__filter *filter);
void abx__filter_free(abx__filter *filter);
