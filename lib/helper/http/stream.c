/* Keeps a frontend's streams. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "helper/http/state.h"

/* Streams that were reset at once stay in the list until the owner has been told. */
abx__guest_stream *abx__guest_stream_new(abx__frontend *conn, uint32_t id) {
  abx__guest_stream *stream =
      conn->streams.count < ABX__MAX_CONN_EXCHANGES ? calloc(1, sizeof *stream) : NULL;
  if (!stream) return NULL;
  stream->id = id;
  abx__list_append(&conn->streams, &stream->node);
  return stream;
}

abx__guest_stream *abx__guest_stream_find(abx__frontend *conn, uint32_t id) {
  ABX__EACH_GUEST_STREAM(stream, conn) {
    if (stream->id == id && !stream->guest_done) return stream;
  }
  return NULL;
}

void abx__guest_stream_refuse(abx__frontend *conn, abx__guest_stream *stream, bool is_too_large,
                              const char *format, ...) {
  char why[256];
  va_list args;
  va_start(args, format);
  vsnprintf(why, sizeof why, format, args);
  va_end(args);
  stream->asked = true;
  stream->is_too_large = is_too_large;
  abx__frontend_again(conn);
  if (!stream->fault && !(stream->fault = strdup(why))) abx__frontend_finish(conn, "out of memory");
}

void abx__guest_stream_free(abx__guest_stream *stream) {
  abx__list_remove(&stream->node);
  abx__head_free(&stream->request);
  abx__head_free(&stream->response);
  abx__pipe_free(&stream->upload);
  abx__pipe_free(&stream->answer);
  free(stream->fault);
  free(stream->error);
  free(stream);
}
