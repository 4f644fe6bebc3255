/* Fuzzes the HTTP/1.1 parser. How the bytes are split does not change what is read, and what we
 * write reads back as itself. */
#include <stdlib.h>

#include "http/message/h1.h"

static void write_message(const abx__head *head, abx__pipe *body, abx__buf *out) {
  if (head->method)
    abx__buf_printf(out, "%s %s HTTP/1.1\r\n", head->method, head->target);
  else
    abx__buf_printf(out, "HTTP/1.1 %d %s\r\n", head->status, head->reason);
  abx__h1_write_fields(out, &head->fields);
  if (head->chunked)
    abx__buf_text(out, "Transfer-Encoding: chunked\r\n\r\n");
  else
    abx__buf_printf(out, "Content-Length: %zu\r\n\r\n", body->data.len);
  abx__h1_write_body(out, body, SIZE_MAX, head->chunked);
  if (head->chunked) abx__h1_write_last_chunk(out, &body->trailers);
}

/* Writes out each whole message, up to the first fault. */
static void rewrite(abx__h1_kind kind, abx__cur input, size_t piece, abx__buf *out) {
  abx__h1_parser parser = {0};
  abx__head head = {0};
  abx__pipe body = {0};
  abx__buf in = {0};
  int rc = 0;
  for (bool has_head = false; rc >= 0;) {
    if (!has_head && (rc = abx__h1_read_head(&parser, kind, &in, &head)) == 1) {
      abx__h1_expect_body(&parser, &head);
      has_head = true;
    }
    if (has_head) rc = abx__h1_read_body(&parser, &in, input.left == 0, &body);
    if (rc >= 0 && body.ended) {
      write_message(&head, &body, out);
      abx__head_free(&head);
      abx__pipe_free(&body);
      has_head = false;
    } else if (input.left == 0) {
      break;
    } else {
      size_t len = ABX__MIN(piece, input.left);
      abx__buf_add(&in, abx__cur_take(&input, len), len);
    }
  }
  if (rc < 0 && !parser.why) abort();
  abx__head_free(&head);
  abx__pipe_free(&body);
  abx__buf_free(&in);
}

static void check_same(abx__h1_kind kind, abx__cur input, size_t piece, const abx__buf *expected) {
  abx__buf out = {0};
  rewrite(kind, input, piece, &out);
  if (out.len != expected->len || (out.len && memcmp(out.data, expected->data, out.len) != 0))
    abort();
  abx__buf_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__h1_kind kind = len > 4 && memcmp(data, "HTTP", 4) == 0 ? ABX__H1_RESPONSE : ABX__H1_REQUEST;
  abx__buf whole = {0};
  rewrite(kind, abx__cur_of(data, len), SIZE_MAX, &whole);
  check_same(kind, abx__cur_of(data, len), 1, &whole);
  /* Writing adds a field and some spaces, which could cross a cap. */
  if (len < 3 * (size_t)ABX__MAX_HEADERS)
    check_same(kind, abx__cur_of(whole.data, whole.len), SIZE_MAX, &whole);
  abx__buf_free(&whole);
  return 0;
}
