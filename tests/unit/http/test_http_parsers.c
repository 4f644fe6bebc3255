/* Tests the HTTP proxy's parsers. */
#include "http/message/h1.h"
#include "secrets/inflate.h"
#include "secrets/mask.h"
#include "support/unit.h"
#include "tls/hello.h"

#include <zlib.h>
#include <zstd.h>

/* The body, or why the request is refused. */
static const char *outcome(const char *text) {
  static char result[128];
  abx__h1_parser parser = {0};
  abx__head head = {0};
  abx__pipe body = {0};
  abx__buf in = {0};
  abx__buf_text(&in, text);
  int rc = abx__h1_read_head(&parser, ABX__H1_REQUEST, &in, &head);
  if (rc == 1) abx__h1_expect_body(&parser, &head);
  if (rc == 1) rc = abx__h1_read_body(&parser, &in, false, &body);
  abx__buf_text(&body.data, body.ended ? "." : "...");
  snprintf(result, sizeof result, "%s", rc < 0 ? parser.why : (const char *)body.data.data);
  abx__head_free(&head);
  abx__pipe_free(&body);
  abx__buf_free(&in);
  return result;
}

#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: Chunked\r\n\r\n"

static void requests_are_read_strictly(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {POST "Content-Length: 2\r\n\r\nhiGET", "hi."},
      {POST "Content-Length: 3\r\n\r\nhi", "hi..."},
      {POST "Connection: content-length\r\nContent-Length: 2\r\n\r\nhi", "hi."},
      {CHUNKED "0000000000000000002;a=\"b\"\r\nhi\r\n0\r\nA: b\r\n\r\n", "hi."},
      {"GET  / HTTP/1.1\r\n\r\n", "first line"},
      {"GET / HTTP/1.2\r\n\r\n", "first line"},
      {"GET /\t HTTP/1.1\r\n\r\n", "control character"},
      {POST "A: b\nC: d\r\n\r\n", "CR LF"},
      {POST "A: b\rC: d\r\n\r\n", "malformed"},
      {POST "Content-Length : 2\r\n\r\n", "malformed"},
      {POST "A: b\r\n Content-Length: 2\r\n\r\n", "malformed"},
      {POST ": b\r\n\r\n", "malformed"},
      {POST "Content-Length: +2\r\n\r\n", "not a number"},
      {POST "Content-Length: 2, 2\r\n\r\n", "not a number"},
      {POST "Content-Length: 18446744073709551618\r\n\r\n", "not a number"},
      {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "only be"},
      {POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "only be"},
      {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "only be"},
      {CHUNKED "10000000000000002\r\nhi\r\n", "too large"},
      {CHUNKED "0x2\r\nhi\r\n", "size is malformed"},
      {CHUNKED "2 \r\nhi\r\n", "size is malformed"},
      {CHUNKED "2;a\nb\r\nhi\r\n", "CR LF"},
      {CHUNKED "2\r\nhi!\r\n", "does not end"},
      {CHUNKED "0\r\nGET / HTTP/1.1\r\n\r\n", "trailer"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) assert_contains(outcome(cases[i][0]), cases[i][1]);
}

static void add_name(abx__buf *extensions, const char *name, size_t len) {
  abx__buf_u16(extensions, 0);
  abx__buf_u16(extensions, (uint16_t)(len + 5));
  abx__buf_u16(extensions, (uint16_t)(len + 3));
  abx__buf_u8(extensions, 0);
  abx__buf_u16(extensions, (uint16_t)len);
  abx__buf_add(extensions, name, len);
}

/* Frees `extensions`. */
static int parse_hello(abx__buf *extensions, abx__hello *hello) {
  static const uint8_t start[] = {3, 3, [34] = 0, 0, 2, 0xc0, 0x2b, 1, 0};
  size_t len = sizeof start + 2 + extensions->len;
  abx__buf wire = {0};
  abx__buf_add(&wire, "\x16\x03\x01", 3);
  abx__buf_u16(&wire, (uint16_t)(len + 4));
  abx__buf_u32(&wire, 1U << 24 | (uint32_t)len);
  abx__buf_add(&wire, start, sizeof start);
  abx__buf_u16(&wire, (uint16_t)extensions->len);
  abx__buf_add(&wire, extensions->data, extensions->len);
  int rc = abx__hello_parse(wire.data, wire.len, hello, &(const char *){0});
  abx__buf_free(&hello->record);
  abx__buf_free(&wire);
  abx__buf_free(extensions);
  return rc;
}

static void a_hello_has_one_plain_name(void **state) {
  (void)state;
  abx__hello hello;
  abx__buf extensions = {0};
  abx__buf_u32(&extensions, 21U << 16 | 2000); /* padding, so that the name comes last */
  abx__buf_add(&extensions, (uint8_t[2000]){0}, 2000);
  add_name(&extensions, "API.test.", 9);
  assert_int_equal(parse_hello(&extensions, &hello), 1);
  assert_string_equal(hello.server_name, "api.test");

  add_name(&extensions, "a.test", 6);
  add_name(&extensions, "b.test", 6);
  assert_int_equal(parse_hello(&extensions, &hello), -1);
  add_name(&extensions, "a.test\0.b.test", 14);
  assert_int_equal(parse_hello(&extensions, &hello), -1);
}

static void a_secret_is_masked_wherever_it_is_split(void **state) {
  (void)state;
  static const char text[] = "<sk/0123456789\"x> sk%2F0123456789%22x sk\\/0123456789\\\"x sk/01";
  for (size_t cut = 0; cut < sizeof text; cut++) {
    abx__masker masker = {0};
    abx__buf out = {0};
    abx__masker_add_secret(&masker, "sk/0123456789\"x");
    abx__masker_feed(&masker, text, cut, &out);
    abx__masker_feed(&masker, text + cut, sizeof text - 1 - cut, &out);
    abx__masker_finish(&masker, &out);
    assert_int_equal(out.len, sizeof text - 1);
    assert_null(strstr((const char *)out.data, "012"));
    assert_contains((const char *)out.data, "************> ");
    assert_string_equal((const char *)out.data + out.len - 7, "* sk/01");
    abx__masker_free(&masker);
    abx__buf_free(&out);
  }
}

static size_t held_after(const char *secret, const char *text) {
  abx__masker masker = {0};
  abx__buf out = {0};
  abx__masker_add_secret(&masker, secret);
  abx__masker_feed(&masker, text, strlen(text), &out);
  size_t held = strlen(text) - out.len;
  abx__masker_free(&masker);
  abx__buf_free(&out);
  return held;
}

/* A guest can have a bound host send its own text back, and sees where the pieces end. */
static void what_is_held_back_confirms_no_guess(void **state) {
  (void)state;
  static const char token[] = "sk-ant-0123456789abcdef", phrase[] = "open sesame, and quickly";
  assert_int_equal(held_after(token, "a sk-ant-01"), 9);
  assert_int_equal(held_after(token, "a sk-ant-0X"), 9);
  assert_int_equal(held_after(token, "a sk-aXXXXX"), 9);
  assert_int_equal(held_after(token, "{\"a\": \"sk-ant-01\"}"), 0);
  assert_int_equal(held_after(phrase, "a open sesame,"), 12);
  assert_int_equal(held_after(phrase, "a open sesame;"), 12);
  assert_int_equal(held_after(phrase, "a open sesame,\n"), 0);
}

static void a_secret_in_a_url_inside_a_url_is_masked(void **state) {
  (void)state;
  char location[] = "/login?next=%2F%3Fkey%3Dab%252Fcd%253D";
  abx__masker masker = {0};
  abx__masker_add_secret(&masker, "ab/cd=");
  abx__masker_apply(&masker, location, strlen(location));
  assert_string_equal(location, "/login?next=%2F%3Fkey%3D**************");
  abx__masker_free(&masker);
}

static void frames_that_cannot_be_searched_are_refused(void **state) {
  (void)state;
  static const char *const frames[] = {"\xc1\x01x" /* compressed */, "\x81\x81mask", "\x89\x7e"};
  for (size_t i = 0; i < ABX__COUNT(frames); i++) {
    abx__frame_masker state_of_frames = {0};
    abx__buf out = {0};
    assert_false(abx__frame_masker_feed(&state_of_frames, &(abx__masker){0}, frames[i],
                                        strlen(frames[i]), &out));
    assert_int_equal(out.len, 0);
    abx__frame_masker_free(&state_of_frames);
    abx__buf_free(&out);
  }
}

static void check_inflates(const char *coding, const uint8_t *packed, size_t len, size_t expected) {
  enum { STEP = 1000 };
  abx__inflater *inflater = abx__inflater_new(coding);
  abx__buf in = {0}, taken = {0}, out = {0};
  size_t total = 0;
  for (size_t at = 0; at < len || in.len > 0 || out.len > 0; total += out.len) {
    if (at == len - 1) assert_false(abx__inflater_at_end(inflater));
    if (at < len) abx__buf_u8(&in, packed[at++]);
    abx__buf_clear(&out);
    assert_true(abx__inflater_step(inflater, &in, &taken, &out, STEP));
    assert_in_range(out.len, 0, STEP);
  }
  assert_int_equal(total, expected);
  assert_true(abx__inflater_at_end(inflater));
  assert_int_equal(taken.len, len);
  assert_memory_equal(taken.data, packed, len);
  abx__inflater_free(inflater);
  abx__buf_free(&taken);
  abx__buf_free(&in);
  abx__buf_free(&out);
}

static void inflating_goes_in_bounded_steps(void **state) {
  (void)state;
  static uint8_t zeros[1 << 20];
  uint8_t packed[4096];
  uLongf len = sizeof packed;
  assert_int_equal(compress(packed, &len, zeros, sizeof zeros), Z_OK);
  check_inflates("deflate", packed, len, sizeof zeros);
  check_inflates("Deflate", packed + 2, len - 6, sizeof zeros);
  check_inflates("zstd", packed, ZSTD_compress(packed, sizeof packed, zeros, sizeof zeros, 1),
                 sizeof zeros);
  assert_null(abx__inflater_new("gzip, br"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(requests_are_read_strictly),
      cmocka_unit_test(a_hello_has_one_plain_name),
      cmocka_unit_test(a_secret_is_masked_wherever_it_is_split),
      cmocka_unit_test(what_is_held_back_confirms_no_guess),
      cmocka_unit_test(a_secret_in_a_url_inside_a_url_is_masked),
      cmocka_unit_test(frames_that_cannot_be_searched_are_refused),
      cmocka_unit_test(inflating_goes_in_bounded_steps),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
