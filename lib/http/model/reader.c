/* Finds the events in a model's response, and parses those that can hold a declared field. */
#include "http/model/reader.h"

#include <stdlib.h>

#include "core/ascii.h"
#include "core/encode.h"
#include "secrets/inflate.h"

enum { MAX_EVENT = 2 << 20, MAX_HELD = 64 << 20, MAX_INFLATED = 32 << 20, STEP = 64 << 10 };
enum { AWS_PRELUDE = 12, AWS_CHECKSUM = 4, MAX_ZSTD_WINDOW = 8 << 20 };

struct abx__model_reader {
  abx__model_summary summary;
  enum { UNKNOWN, LINES, AWS_EVENTS, DOCUMENT, STOPPED } framing;
  abx__buf pending;
  bool has_event, skips_line;
  const char *marks[ABX__MAX_MODEL_MARKS];
  size_t mark_count;
  abx__inflater *inflater;
  abx__buf compressed;
  size_t inflated, charged, *held;
  const char *problem;
};

static void stop(abx__model_reader *reader, const char *problem) {
  reader->problem = problem;
  reader->framing = STOPPED;
  abx__buf_free(&reader->pending);
  abx__buf_free(&reader->compressed);
}

abx__model_reader *abx__model_reader_new(const json_t *format, const char *coding, size_t *held) {
  abx__model_reader *reader = calloc(1, sizeof *reader);
  if (!reader) return NULL;
  reader->summary.format = format;
  reader->held = held;
  const json_t *marks = json_object_get(format, "only_with");
  if (json_array_size(marks) <= ABX__MAX_MODEL_MARKS) reader->mark_count = json_array_size(marks);
  for (size_t i = 0; i < reader->mark_count; i++)
    reader->marks[i] = json_string_value(json_array_get(marks, i));
  if (coding && *coding && !abx__ascii_same(coding, "identity") &&
      !(reader->inflater = abx__inflater_new(coding)))
    stop(reader, "the response has a Content-Encoding that cannot be read");
  return reader;
}

static json_t *parse(abx__model_reader *reader, const void *text, size_t len) {
  json_t *json = json_loadb(len ? text : "", len, JSON_ALLOW_NUL, NULL);
  if (!json) reader->problem = "part of the response is not JSON";
  return json;
}

/* A list holds a whole stream's events. */
static void read_json(abx__model_reader *reader, const void *text, size_t len) {
  json_t *json = parse(reader, text, len);
  reader->has_event |= json != NULL;
  abx__model_summary_add(&reader->summary, json);
  for (size_t i = 0; i < json_array_size(json); i++)
    abx__model_summary_add(&reader->summary, json_array_get(json, i));
  json_decref(json);
}

/* Data that is no object, such as [DONE], is no event. */
static void read_line(abx__model_reader *reader, const char *line, const char *end) {
  static const char field[] = "data:";
  if ((size_t)(end - line) < sizeof field || memcmp(line, field, sizeof field - 1) != 0) return;
  line += sizeof field - 1;
  while (line < end && *line == ' ') line++;
  if (line < end && *line == '{') read_json(reader, line, (size_t)(end - line));
}

/* `found` remembers where each mark is next, so that the text is searched once for each. */
static const char *next_mark(const abx__model_reader *reader, const char **found, const char *at,
                             const char *end) {
  const char *first = end;
  for (size_t i = 0; i < reader->mark_count; i++) {
    if (!found[i] || found[i] < at) {
      found[i] = memmem(at, (size_t)(end - at), reader->marks[i], strlen(reader->marks[i]));
      if (!found[i]) found[i] = end;
    }
    if (found[i] < first) first = found[i];
  }
  return first;
}

/* The text ends with a newline. Most events hold only a few words of the reply, and parsing them
 * would cost more than passing them on, so after the first only those with a mark are parsed. */
static void read_whole_lines(abx__model_reader *reader, const char *at, const char *end) {
  const char *found[ABX__MAX_MODEL_MARKS] = {0};
  while (at < end) {
    if (reader->has_event && reader->mark_count) {
      const char *mark = next_mark(reader, found, at, end);
      if (mark == end) return;
      const char *before = memrchr(at, '\n', (size_t)(mark - at));
      if (before) at = before + 1;
    }
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    read_line(reader, at, newline);
    at = newline + 1;
  }
}

static void keep_start_of_line(abx__model_reader *reader, const char *text, size_t len) {
  if (reader->pending.len + len > MAX_EVENT) {
    reader->problem = "an event is too large to read";
    reader->skips_line = true;
    abx__buf_free(&reader->pending);
  }
  if (len > 0 && !reader->skips_line) abx__buf_add(&reader->pending, text, len);
}

static void feed_lines(abx__model_reader *reader, const char *text, size_t len) {
  const char *end = text + len, *last = memrchr(text, '\n', len);
  abx__buf *line = &reader->pending;
  if (last && (line->len > 0 || reader->skips_line)) {
    const char *next = (const char *)memchr(text, '\n', len) + 1;
    keep_start_of_line(reader, text, (size_t)(next - text));
    if (line->len > 0 && !line->bad)
      read_whole_lines(reader, (char *)line->data, (char *)line->data + line->len);
    abx__buf_clear(line);
    reader->skips_line = false;
    text = next;
  }
  if (last) read_whole_lines(reader, text, last + 1);
  if (last) text = last + 1;
  keep_start_of_line(reader, text, (size_t)(end - text));
}

/* Bedrock wraps each of the model's own events as {"bytes": BASE64}. */
static void read_aws_payload(abx__model_reader *reader, abx__cur payload) {
  json_t *wrapper = parse(reader, payload.at, payload.left);
  const char *encoded = abx__json_string(wrapper, "bytes");
  abx__buf event = {0};
  if (encoded && abx__base64_decode(&event, encoded, strlen(encoded)))
    read_json(reader, event.data, event.len);
  abx__buf_free(&event);
  json_decref(wrapper);
}

/* A message is its length u32, that of its headers u32, a checksum, the headers, the payload and
 * another checksum. */
static void read_aws_events(abx__model_reader *reader) {
  while (reader->pending.len >= AWS_PRELUDE) {
    abx__cur message = abx__cur_of(reader->pending.data, reader->pending.len);
    uint64_t len = abx__cur_u32(&message), headers = abx__cur_u32(&message);
    if (len < AWS_PRELUDE + headers + AWS_CHECKSUM) {
      stop(reader, "the response's event stream is damaged");
      return;
    }
    if (len > reader->pending.len) return;
    abx__cur_take(&message, AWS_CHECKSUM + headers);
    read_aws_payload(reader, abx__cur_sub(&message, len - AWS_PRELUDE - headers - AWS_CHECKSUM));
    abx__buf_consume(&reader->pending, len);
  }
}

/* The first byte tells the framing, since some servers give no Content-Type. */
static void feed_plain(abx__model_reader *reader, const char *text, size_t len) {
  while (reader->framing == UNKNOWN && len > 0 && *text && strchr(" \t\r\n", *text)) text++, len--;
  if (len == 0) return;
  if (reader->framing == UNKNOWN)
    reader->framing = !*text ? AWS_EVENTS : *text == '{' || *text == '[' ? DOCUMENT : LINES;
  if (reader->framing == LINES) {
    feed_lines(reader, text, len);
    return;
  }
  abx__buf_add(&reader->pending, text, len);
  if (reader->framing == AWS_EVENTS) read_aws_events(reader);
  if (reader->pending.len > MAX_EVENT) stop(reader, "the response is too large to read");
}

static void feed_compressed(abx__model_reader *reader, const void *data, size_t len) {
  abx__buf *in = &reader->compressed, taken = {0}, piece = {0};
  abx__buf_add(in, data, len);
  for (bool has_moved = true; has_moved && reader->framing != STOPPED;) {
    abx__buf_clear(&taken);
    abx__buf_clear(&piece);
    if (!abx__inflater_step(reader->inflater, in, &taken, &piece, STEP))
      stop(reader, "the response's compression is damaged");
    else if ((reader->inflated += piece.len) > MAX_INFLATED)
      stop(reader, "the response is too large to read");
    else
      feed_plain(reader, (char *)piece.data, piece.len);
    has_moved = taken.len > 0 || piece.len > 0 ||
                abx__inflater_position(reader->inflater).place != ABX__IN_BLOCK;
  }
  abx__buf_free(&taken);
  abx__buf_free(&piece);
}

/* A reader is charged for its peak size, since its buffers do not shrink. */
static void charge(abx__model_reader *reader) {
  size_t size = reader->pending.len + reader->compressed.len +
                reader->summary.call_count * (sizeof(abx__tool_call) + ABX__MAX_KEPT_INPUT);
  if (reader->inflater && abx__inflater_position(reader->inflater).format == ABX__ZSTD)
    size += ABX__MIN(reader->inflated, (size_t)MAX_ZSTD_WINDOW);
  if (size <= reader->charged) return;
  *reader->held += size - reader->charged;
  reader->charged = size;
  if (*reader->held > MAX_HELD) stop(reader, "too many responses were being read at once");
}

void abx__model_reader_feed(abx__model_reader *reader, const void *data, size_t len) {
  if (len == 0 || reader->framing == STOPPED) return;
  if (reader->inflater)
    feed_compressed(reader, data, len);
  else
    feed_plain(reader, data, len);
  charge(reader);
  if (reader->framing != STOPPED) return;
  abx__inflater_free(reader->inflater);
  reader->inflater = NULL;
}

abx__model_summary *abx__model_reader_finish(abx__model_reader *reader, const char **problem) {
  if (reader->framing == LINES) feed_lines(reader, "\n", 1);
  if (reader->framing == DOCUMENT) read_json(reader, reader->pending.data, reader->pending.len);
  *problem = reader->problem || reader->has_event ? reader->problem : "the response has no event";
  return &reader->summary;
}

void abx__model_reader_free(abx__model_reader *reader) {
  if (!reader) return;
  *reader->held -= reader->charged;
  abx__model_summary_free(&reader->summary);
  abx__inflater_free(reader->inflater);
  abx__buf_free(&reader->pending);
  abx__buf_free(&reader->compressed);
  free(reader);
}
