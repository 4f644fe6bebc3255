/* Writes HTTP/1.1 messages. */
#include "http/message/h1.h"

void abx__h1_write_fields(abx__buf *out, const abx__headers *fields) {
  for (size_t i = 0; i < fields->count; i++) {
    const abx__header *field = &fields->items[i];
    if (abx__field_is_rewritten(field)) continue;
    abx__buf_add(out, field->name, field->name_len);
    abx__buf_text(out, ": ");
    abx__buf_add(out, field->value, field->value_len);
    abx__buf_text(out, "\r\n");
  }
}

size_t abx__h1_write_body(abx__buf *out, abx__pipe *body, size_t max, bool chunked) {
  size_t len = ABX__MIN(body->data.len, max);
  if (len == 0) return 0;
  if (chunked) abx__buf_printf(out, "%zx\r\n", len);
  abx__buf_add(out, body->data.data, len);
  if (chunked) abx__buf_text(out, "\r\n");
  abx__buf_consume(&body->data, len);
  return len;
}

void abx__h1_write_last_chunk(abx__buf *out, const abx__headers *trailers) {
  abx__buf_text(out, "0\r\n");
  abx__h1_write_fields(out, trailers);
  abx__buf_text(out, "\r\n");
}

/* For a response that came without one. Clients show it in their errors. */
const char *abx__h1_reason(int status) {
  static const struct {
    int status;
    const char *text;
  } reasons[] = {
      {200, "OK"},
      {201, "Created"},
      {202, "Accepted"},
      {204, "No Content"},
      {206, "Partial Content"},
      {301, "Moved Permanently"},
      {302, "Found"},
      {303, "See Other"},
      {304, "Not Modified"},
      {307, "Temporary Redirect"},
      {308, "Permanent Redirect"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {409, "Conflict"},
      {413, "Content Too Large"},
      {422, "Unprocessable Content"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {502, "Bad Gateway"},
      {503, "Service Unavailable"},
      {504, "Gateway Timeout"},
  };
  for (size_t i = 0; i < ABX__COUNT(reasons); i++)
    if (reasons[i].status == status) return reasons[i].text;
  return "";
}
