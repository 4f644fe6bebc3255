/* Parses HTTP/1.1 heads and bodies. */
#include "http/message/h1.h"

#include <stdlib.h>

#include "core/ascii.h"

enum { MAX_METHOD = 32, MAX_CHUNK_LINE = 4096, MAX_CHUNK_DIGITS = 15 };

typedef struct span {
  const char *at;
  size_t len;
} span;

static int refuse(abx__h1_parser *parser, const char *why) {
  parser->why = why;
  return ABX_EPROTO;
}

/* Takes `rest` up to `separator`, and skips that. False, with nothing taken, if there is none. */
static bool take_until(span *rest, char separator, span *out) {
  size_t len = 0;
  while (len < rest->len && rest->at[len] != separator) len++;
  if (len == rest->len) return false;
  *out = (span){rest->at, len};
  *rest = (span){rest->at + len + 1, rest->len - len - 1};
  return true;
}

static bool strip_return(span *line) {
  if (line->len == 0 || line->at[line->len - 1] != '\r') return false;
  line->len--;
  return true;
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

static bool split_field(span line, span *name, span *value) {
  if (!take_until(&line, ':', name)) return false;
  while (line.len && is_blank(line.at[0])) line.at++, line.len--;
  while (line.len && is_blank(line.at[line.len - 1])) line.len--;
  *value = line;
  return true;
}

static bool read_version(span word, abx__head *head) {
  if (word.len != 8 || memcmp(word.at, "HTTP/1.", 7) != 0) return false;
  head->old_version = word.at[7] == '0';
  return head->old_version || word.at[7] == '1';
}

static const char *read_request_line(span line, abx__head *head) {
  span method, target;
  if (!take_until(&line, ' ', &method) || !take_until(&line, ' ', &target) ||
      !read_version(line, head) || target.len == 0 || method.len > MAX_METHOD ||
      !abx__header_name_valid(method.at, method.len))
    return "its first line is not METHOD TARGET HTTP/1.1";
  for (size_t i = 0; i < target.len; i++)
    if ((uint8_t)target.at[i] <= ' ' || target.at[i] == 0x7f)
      return "its target has a control character";
  head->method = strndup(method.at, method.len);
  head->target = strndup(target.at, target.len);
  return head->method && head->target ? NULL : "out of memory";
}

static const char *read_status_line(span line, abx__head *head) {
  static const char malformed[] = "its first line is not HTTP/1.1 STATUS REASON";
  span version, code;
  if (!take_until(&line, ' ', &version) || !read_version(version, head)) return malformed;
  if (!take_until(&line, ' ', &code)) code = line, line.len = 0;
  if (code.len != 3 || !abx__header_value_valid(line.at, line.len)) return malformed;
  for (size_t i = 0; i < code.len; i++) {
    if (!abx__ascii_digit(code.at[i])) return malformed;
    head->status = head->status * 10 + (code.at[i] - '0');
  }
  if (head->status < 100) return malformed;
  head->reason = strndup(line.at, line.len);
  return head->reason ? NULL : "out of memory";
}

static int read_lines(abx__h1_parser *parser, abx__h1_kind kind, span rest, abx__head *head) {
  span line, name, value;
  for (bool first = true; take_until(&rest, '\n', &line); first = false) {
    /* Small servers and CGI scripts do end their lines with LF alone. */
    if (!strip_return(&line) && kind == ABX__H1_REQUEST)
      return refuse(parser, "a line does not end with CR LF");
    if (first) {
      parser->why = (kind == ABX__H1_REQUEST ? read_request_line : read_status_line)(line, head);
      if (parser->why) return ABX_EPROTO;
    } else if (line.len > 0) {
      if (!split_field(line, &name, &value)) return refuse(parser, "a header has no colon");
      int rc = abx__headers_add(&head->fields, name.at, name.len, value.at, value.len);
      if (rc < 0) {
        parser->why = rc == ABX_EINVAL ? "a header is malformed" : "it has too many headers";
        return rc == ABX_EINVAL ? ABX_EPROTO : ABX_ELIMIT;
      }
    }
  }
  parser->why = abx__head_digest(head);
  return parser->why ? ABX_EPROTO : 1;
}

/* The length of the head with its empty line, or 0. */
static size_t find_head_end(abx__h1_parser *parser, const abx__buf *in) {
  size_t limit = ABX__MIN(in->len, (size_t)ABX__MAX_HEAD);
  while (parser->scanned < limit) {
    const uint8_t *end = memchr(in->data + parser->scanned, '\n', limit - parser->scanned);
    size_t len = parser->scanned = end ? (size_t)(end - in->data) + 1 : limit;
    if (end && len >= 2 && (end[-1] == '\n' || (len >= 3 && end[-1] == '\r' && end[-2] == '\n')))
      return len;
  }
  return 0;
}

int abx__h1_read_head(abx__h1_parser *parser, abx__h1_kind kind, abx__buf *in, abx__head *head) {
  while (in->len >= 2 && in->data[0] == '\r' && in->data[1] == '\n') abx__buf_consume(in, 2);
  if (in->len == 0 || (in->len == 1 && in->data[0] == '\r')) return 0;
  /* Another protocol may never send a line's end. */
  if (!abx__ascii_letter(in->data[0])) return refuse(parser, "it is not HTTP");
  size_t len = find_head_end(parser, in);
  if (len == 0 && in->len < ABX__MAX_HEAD) return 0;
  if (len == 0) {
    parser->why = "its headers are larger than 64 KiB";
    return ABX_ELIMIT;
  }
  int rc = read_lines(parser, kind, (span){(const char *)in->data, len}, head);
  abx__buf_consume(in, len);
  parser->scanned = 0;
  parser->state = ABX__H1_DONE;
  return rc;
}

void abx__h1_expect_body(abx__h1_parser *parser, const abx__head *head) {
  parser->left = head->length > 0 ? (uint64_t)head->length : 0;
  if (head->chunked)
    parser->state = ABX__H1_CHUNK_SIZE;
  else if (head->length == ABX__UNKNOWN_LENGTH && !head->method)
    parser->state = ABX__H1_UNTIL_CLOSE;
  else
    parser->state = head->length > 0 ? ABX__H1_COUNTED : ABX__H1_DONE;
}

/* Extensions are dropped. */
static int read_chunk_size(abx__h1_parser *parser, span line) {
  size_t digits = 0;
  parser->left = 0;
  for (; digits < line.len && abx__ascii_hex_value(line.at[digits]) >= 0; digits++) {
    if (parser->left >> (4 * MAX_CHUNK_DIGITS - 4)) return refuse(parser, "a chunk is too large");
    parser->left = parser->left << 4 | (uint64_t)abx__ascii_hex_value(line.at[digits]);
  }
  if (digits == 0 || (digits < line.len && line.at[digits] != ';') ||
      !abx__header_value_valid(line.at, line.len))
    return refuse(parser, "a chunk's size is malformed");
  parser->state = parser->left ? ABX__H1_CHUNK_DATA : ABX__H1_TRAILERS;
  return 1;
}

static int read_trailer(abx__h1_parser *parser, span line, abx__pipe *out) {
  span name, value;
  if (line.len == 0)
    parser->state = ABX__H1_DONE;
  else if (!split_field(line, &name, &value) ||
           !abx__pipe_add_trailer(out, name.at, name.len, value.at, value.len))
    return refuse(parser, "a trailer is malformed or too large");
  return 1;
}

static int read_chunk_line(abx__h1_parser *parser, abx__buf *in, abx__pipe *out) {
  size_t max = parser->state == ABX__H1_TRAILERS    ? ABX__MAX_HEAD
               : parser->state == ABX__H1_CHUNK_END ? 2
                                                    : MAX_CHUNK_LINE;
  span rest = {(const char *)in->data, ABX__MIN(in->len, max)}, line;
  if (!take_until(&rest, '\n', &line))
    return in->len < max ? 0 : refuse(parser, "a chunk does not end where it should");
  size_t len = line.len + 1;
  if (!strip_return(&line)) return refuse(parser, "a chunk's line does not end with CR LF");
  int rc = 1;
  if (parser->state == ABX__H1_CHUNK_SIZE)
    rc = read_chunk_size(parser, line);
  else if (parser->state == ABX__H1_TRAILERS)
    rc = read_trailer(parser, line, out);
  else
    parser->state = ABX__H1_CHUNK_SIZE;
  abx__buf_consume(in, len);
  return rc;
}

static int read_data(abx__h1_parser *parser, abx__buf *in, abx__pipe *out) {
  bool counted = parser->state != ABX__H1_UNTIL_CLOSE;
  size_t len = counted && parser->left < in->len ? (size_t)parser->left : in->len;
  abx__buf_add(&out->data, in->data, len);
  abx__buf_consume(in, len);
  if (out->data.bad) return refuse(parser, "out of memory");
  if (counted && (parser->left -= len) == 0)
    parser->state = parser->state == ABX__H1_COUNTED ? ABX__H1_DONE : ABX__H1_CHUNK_END;
  return 1;
}

int abx__h1_read_body(abx__h1_parser *parser, abx__buf *in, bool closed, abx__pipe *out) {
  int rc = 1;
  while (rc > 0 && in->len > 0 && parser->state != ABX__H1_DONE) {
    bool is_data = parser->state == ABX__H1_COUNTED || parser->state == ABX__H1_UNTIL_CLOSE ||
                   parser->state == ABX__H1_CHUNK_DATA;
    rc = is_data ? read_data(parser, in, out) : read_chunk_line(parser, in, out);
  }
  if (rc < 0) return rc;
  if (closed && parser->state == ABX__H1_UNTIL_CLOSE) parser->state = ABX__H1_DONE;
  out->ended = parser->state == ABX__H1_DONE;
  return closed && !out->ended ? refuse(parser, "the connection closed inside a body") : 0;
}
