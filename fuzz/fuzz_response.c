/* Fuzzes the response filter with what a server that knows a secret sends back. Input: a piece
 * size, a response's head, and its body. However the body is compressed and split, the guest gets
 * the same bytes, and no secret. The body is also read as each message of a token endpoint, and the
 * guest is shown no token. */
#include "fuzz.h"

#include "http/message/h1.h"
#include "login/login.h"
#include "secrets/filter.h"
#include "support/kernel_fixture.h"

enum { MAX_BODY = 1 << 20, ZSTD_BLOCK = 128 << 10 };

#define PLACEHOLDER "agentbox_placeholder_00112233445566778899aabbccddeeff"
static char value[] = "Zq7-the-real-value";
static abx__secrets secrets = {.count = 1, .items = {{"KEY", "X-Key", "key", PLACEHOLDER, value}}};

static bool shows(const abx__buf *bytes, const char *text) {
  return bytes->len && memmem(bytes->data, bytes->len, text, strlen(text));
}

static bool pump(abx__filter *filter, const abx__credentials *request, abx__cur body,
                 size_t piece) {
  abx__pipe in = {0};
  int rc = 0;
  while (rc >= 0 && !filter->out.ended && filter->out.data.len < MAX_BODY) {
    size_t len = rc ? 0 : ABX__MIN(piece, body.left);
    abx__buf_add(&in.data, abx__cur_take(&body, len), len);
    in.ended = !body.left;
    rc = abx__filter_step(filter, request, &in);
    require(rc != 0 || !in.ended);
  }
  abx__pipe_free(&in);
  return rc >= 0 && filter->out.ended;
}

/* Appends what a client would make of the body. False unless that is well formed. */
static bool decode(const char *coding, abx__buf *body, abx__buf *out) {
  abx__inflater *inflater = abx__inflater_new(coding);
  abx__buf taken = {0};
  bool good = true;
  for (bool moved = true; good && moved && out->len < MAX_BODY;) {
    size_t before = taken.len + out->len;
    good = abx__inflater_step(inflater, body, &taken, out, 1 << 16);
    moved =
        taken.len + out->len > before || abx__inflater_position(inflater).place != ABX__IN_BLOCK;
  }
  good = good && abx__inflater_at_end(inflater);
  abx__inflater_free(inflater);
  abx__buf_free(&taken);
  return good;
}

/* Whether all of it came through. `coding`, unless NULL, replaces the head's. */
static bool pass(abx__cur head_text, const char *coding, abx__cur body, size_t piece,
                 abx__buf *out) {
  abx__credentials request = {&secrets, "a.test", 1, true, 1};
  abx__filter filter = {0};
  abx__head head = {0};
  abx__buf text = {0};
  abx__buf_add(&text, head_text.at, head_text.left);
  abx__buf_text(&text, "\r\n\r\n");
  abx__masker_add_secret(&filter.masker, value);
  bool whole = abx__h1_read_head(&(abx__h1_parser){0}, ABX__H1_RESPONSE, &text, &head) == 1 &&
               (!coding || abx__headers_set(&head.fields, "content-encoding", coding) == 0) &&
               !abx__filter_head(&filter, &request, &head, head.status != 101);
  for (size_t i = 0; whole && i < head.fields.count; i++)
    require(!strstr(head.fields.items[i].value, value));
  require(!whole || !strstr(head.reason, value));
  whole = whole && pump(&filter, &request, body, piece);
  if (!filter.inflater) {
    abx__buf_add(out, filter.out.data.data, filter.out.data.len);
  } else if (!decode(abx__headers_get(&head.fields, "content-encoding"), &filter.out.data, out)) {
    require(!whole || out->len >= MAX_BODY);
    whole = false;
  }
  /* The heads of frames are not masked, and could be made to spell it. */
  require(head.status == 101 || !shows(out, value));
  require(secrets.issued.len <= (size_t)ABX__MAX_ISSUED * ABX__ISSUED_DIGEST);
  abx__filter_free(&filter);
  abx__head_free(&head);
  abx__buf_free(&text);
  abx__buf_free(&secrets.issued);
  return whole;
}

/* Where a piece ends decides whether a secret's first bytes are masked too. */
static void require_alike(const abx__buf *a, const abx__buf *b, bool may_be_cut) {
  require(a->len == b->len || may_be_cut);
  for (size_t i = 0; i < ABX__MIN(a->len, b->len); i++)
    require(a->data[i] == b->data[i] || a->data[i] == '*' || b->data[i] == '*');
}

static void check_filter(abx__cur head, abx__cur body, size_t piece) {
  abx__buf whole = {0}, split = {0};
  /* What is held back of a WebSocket frame that never ends is dropped. */
  bool has_frames = memmem(head.at, head.left, " 101", 4);
  if (pass(head, NULL, body, SIZE_MAX, &whole) && pass(head, NULL, body, piece, &split))
    require_alike(&whole, &split, has_frames);
  abx__buf_clear(&whole);
  abx__buf_clear(&split);
  /* Past its first block, a zstd frame with a secret is cut off. */
  if (piece % 8 < 2 && !has_frames && body.left < ZSTD_BLOCK &&
      pass(head, "identity", body, SIZE_MAX, &whole)) {
    abx__buf packed = fixture_pack(body, piece % 2 ? PACK_GZIP : PACK_ZSTD);
    require(pass(head, piece % 2 ? "gzip" : "zstd", view(&packed), piece, &split));
    require_alike(&whole, &split, false);
    abx__buf_free(&packed);
  }
  abx__buf_free(&whole);
  abx__buf_free(&split);
}

static void check_tokens(const json_t *reply) {
  static const char *const tokens[] = {"access_token", "refresh_token"};
  static const char claim[] = "${ID_TOKEN.email}";
  json_t *record = json_object();
  abx__error error;
  if (worked(abx__login_absorb(record, reply, 1000000, &error), &error)) {
    require(abx__json_int(record, "renew_at", 0) <= abx__json_int(record, "expires", 0));
    require(!strpbrk(abx__json_string(record, "access_token"), "\r\n"));
    json_t *login =
        json_pack("{ss so}", "placeholder", PLACEHOLDER, "shown", abx__login_shown(record));
    abx__buf shown = {0}, expanded = {0};
    abx__login_write_reply(login, reply, &shown);
    for (size_t i = 0; i < ABX__COUNT(tokens); i++) {
      const char *token = abx__json_string(record, tokens[i]);
      if (token && strlen(token) >= ABX__MIN_MASKED && !strchr(token, '*'))
        require(!shows(&shown, token));
    }
    abx__login_expand(login, claim, strlen(claim), &expanded);
    require(!expanded.len || !strpbrk((char *)expanded.data, "\"'\\\n $`"));
    abx__buf_free(&shown);
    abx__buf_free(&expanded);
    json_decref(login);
  }
  json_decref(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len == 0) return 0;
  abx__cur body = abx__cur_of(data + 1, len - 1), head = take_until(&body, "\r\n\r\n");
  check_filter(head, body, data[0] + 1U);
  bool is_json;
  json_t *message = abx__login_parameters(body.at, body.left, &is_json);
  require(!message || json_is_object(message));
  if (message) check_tokens(message);
  json_decref(message);
  return 0;
}
