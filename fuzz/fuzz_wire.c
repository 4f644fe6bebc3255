/* Fuzzes the host's end of the channel. How the guest splits its writes must not change what we
 * decode or answer, a paused stream stays within its window, and an error's text is fit for a
 * terminal. */
#include <stdlib.h>

#include "wire/mux.h"

typedef struct observer {
  abx__buf *trace;
  size_t received;
} observer;

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  observer *self = user;
  self->received += body.left;
  abx__buf_u8(self->trace, kind);
  abx__buf_blob(self->trace, body.at, body.left);
  return kind != 0xff;
}

static void on_closed(void *user, const abx__error *error) {
  for (const char *at = error ? error->text : ""; *at; at++) {
    if ((unsigned char)*at < ' ') abort();
  }
  abx__buf_string(((observer *)user)->trace, error ? error->text : "closed");
}

static void ignore(void *user) { (void)user; }

static void trace_of(const uint8_t *data, size_t len, size_t step, abx__buf *trace) {
  static const abx__stream_events events = {.message = on_message, .closed = on_closed};
  static const uint8_t more_than_a_window[ABX__WIRE_WINDOW + 1];
  abx__mux *mux = abx__mux_new(&(abx__mux_events){.wake = ignore, .distrust = true}, NULL);
  observer observers[3] = {{trace}, {trace}, {trace}};
  abx__stream *streams[3];
  for (int i = 0; i < 3; i++) {
    if (abx__stream_open(mux, "s", NULL, &events, &observers[i], &streams[i], NULL) < 0) abort();
  }
  abx__stream_pause(streams[0], true);
  abx__stream_send(streams[1], 0, more_than_a_window, sizeof more_than_a_window);
  abx__stream_abort(streams[2]);
  abx__mux_sent(mux, abx__mux_output(mux)->len);

  abx__error error = {0};
  for (size_t at = 0; at < len && !error.code; at += step)
    abx__mux_feed(mux, data + at, ABX__MIN(step, len - at), &error);
  if (observers[0].received > ABX__WIRE_WINDOW + ABX__WIRE_MAX_MESSAGE || observers[2].received)
    abort();
  abx__buf_string(trace, error.text);
  abx__buf_blob(trace, abx__mux_output(mux)->data, abx__mux_output(mux)->len);
  abx__mux_end(mux, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__buf whole = {0}, drip = {0};
  trace_of(data, len, len, &whole);
  trace_of(data, len, 1, &drip);
  if (whole.len != drip.len || memcmp(whole.data, drip.data, whole.len) != 0) abort();
  abx__buf_free(&whole);
  abx__buf_free(&drip);
  return 0;
}
