/* Tests the stream multiplexer. */
#include <stdlib.h>

#include "support/unit.h"
#include "wire/mux.h"

typedef struct end {
  abx__stream *stream;
  size_t received, drains;
  bool closed;
  abx__error error;
} end;

typedef struct pair {
  abx__mux *host, *guest;
  end near[2], far[2];
  size_t accepted;
} pair;

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  ((end *)user)->received += body.left;
  return kind == ABX__PIPE_DATA;
}

static void on_drain(void *user) { ((end *)user)->drains++; }

static void on_closed(void *user, const abx__error *error) {
  end *self = user;
  self->closed = true;
  if (error) self->error = *error;
}

static const abx__stream_events events = {on_message, on_drain, on_closed};

static void on_accept(void *user, abx__stream *stream, const char *service, abx__cur request) {
  (void)service, (void)request;
  pair *self = user;
  end *far = &self->far[self->accepted++];
  abx__stream_listen(far->stream = stream, &events, far);
}

static void ignore(void *user) { (void)user; }

static bool carry(abx__mux *from, abx__mux *to) {
  const abx__buf *output = abx__mux_output(from);
  size_t len = ABX__MIN(output->len, (size_t)70001);
  assert_int_equal(abx__mux_feed(to, output->data, len, NULL), 0);
  abx__mux_sent(from, len);
  return len > 0;
}

static void settle(pair *self) {
  while (carry(self->host, self->guest) || carry(self->guest, self->host)) continue;
}

static int setup(void **state) {
  pair *self = *state = calloc(1, sizeof *self);
  self->host = abx__mux_new(&(abx__mux_events){.wake = ignore, .distrust = true}, self);
  self->guest = abx__mux_new(&(abx__mux_events){.wake = ignore, .accept = on_accept}, self);
  for (end *near = self->near; near < self->near + 2; near++)
    assert_int_equal(abx__stream_open(self->host, "s", NULL, &events, near, &near->stream, NULL),
                     0);
  settle(self);
  return 0;
}

static int teardown(void **state) {
  pair *self = *state;
  abx__mux_end(self->host, NULL);
  abx__mux_end(self->guest, NULL);
  free(self);
  return 0;
}

static const uint8_t bulk[8 << 20];

static void a_paused_stream_is_bounded_and_holds_up_no_other(void **state) {
  pair *self = *state;
  abx__stream_pause(self->near[0].stream, true);
  for (int i = 0; i < 2; i++) abx__stream_send(self->far[i].stream, 0, bulk, sizeof bulk);
  settle(self);
  assert_in_range(self->near[0].received, 1, ABX__WIRE_WINDOW + ABX__WIRE_MAX_MESSAGE);
  assert_true(abx__stream_congested(self->far[0].stream));
  assert_int_equal(self->near[1].received, sizeof bulk);
  assert_int_equal(self->far[1].drains, 1);

  abx__stream_pause(self->near[0].stream, false);
  settle(self);
  assert_int_equal(self->near[0].received, sizeof bulk);
}

static void a_close_follows_the_data_and_its_error_is_tamed(void **state) {
  pair *self = *state;
  abx__stream_send(self->far[0].stream, 0, bulk, sizeof bulk);
  abx__stream_close(self->far[0].stream, &(abx__error){ABX_EAGAIN, "\x1b[2Jfine"});
  settle(self);
  assert_int_equal(self->near[0].received, sizeof bulk);
  assert_int_equal(self->near[0].error.code, ABX_EGUEST);
  assert_string_equal(self->near[0].error.text, "\\x1b[2Jfine");
}

static void both_sides_may_close_with_data_queued(void **state) {
  pair *self = *state;
  abx__stream *streams[] = {self->near[0].stream, self->far[0].stream};
  for (int i = 0; i < 2; i++) {
    abx__stream_send(streams[i], 0, bulk, sizeof bulk);
    abx__stream_close(streams[i], NULL);
  }
  settle(self);
  static const uint8_t late[] = {2, 0, 0xab, 1, 0, 0, 0, 1, 0, 0, 0, 0};
  assert_int_equal(abx__mux_feed(self->host, late, sizeof late, NULL), ABX_EPROTO);
  assert_false(self->near[0].closed || self->far[0].closed);
}

static void a_flood_past_the_window_fails_the_mux(void **state) {
  pair *self = *state;
  static const uint8_t empty_message[] = {2, 0, 0xab, 1, 0, 0, 0, 1, 0, 0, 0, 0};
  abx__error error;
  abx__stream_pause(self->near[0].stream, true);
  int count = 0;
  while (count < 10000 && abx__mux_feed(self->host, empty_message, 12, &error) == 0) count++;
  assert_in_range(count, 1, 9999);
  assert_contains(error.text, "credit");
}

static void each_kind_of_nonsense_fails_the_mux(void **state) {
  (void)state;
  static const struct {
    uint8_t frame[16];
    const char *fault;
  } cases[] = {
      {"GET / HTTP/1.1\r", "not a frame"},
      {{1, 0, 0xab, 1, 0, 0, 0, 9, 0, 0, 0, 4}, "only we may send"},
      {{3, 0, 0xab, 1, 0, 0, 0, 1, 0, 0, 0, 4}, "only we may send"},
      {{2, 0, 0xab, 1, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff}, "oversized"},
      {{2, 0, 0xab, 1, 0, 0, 0, 9, 0, 0, 0, 4}, "not open"},
      {{2, 7, 0xab, 1, 0, 0, 0, 1, 0, 0, 0, 4}, "no sense"},
      {{4, 0, 0xab, 1, 0, 0, 0, 1, 0, 0, 0, 4, 0, 4, 0, 0}, "never sent"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    void *fresh;
    abx__error error;
    setup(&fresh);
    assert_int_equal(abx__mux_feed(((pair *)fresh)->host, cases[i].frame, 16, &error), ABX_EPROTO);
    assert_contains(error.text, cases[i].fault);
    teardown(&fresh);
  }
}

#define pair_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
  const struct CMUnitTest tests[] = {
      pair_test(a_paused_stream_is_bounded_and_holds_up_no_other),
      pair_test(a_close_follows_the_data_and_its_error_is_tamed),
      pair_test(both_sides_may_close_with_data_queued),
      pair_test(a_flood_past_the_window_fails_the_mux),
      cmocka_unit_test(each_kind_of_nonsense_fails_the_mux),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
