/* Writes and reads the parts of messages that go in both directions. */
#include "http/protocol.h"

void abx__fields_encode(abx__buf *out, const abx__headers *fields) {
  for (size_t i = 0; i < fields->count; i++) {
    abx__buf_blob(out, fields->items[i].name, fields->items[i].name_len);
    abx__buf_blob(out, fields->items[i].value, fields->items[i].value_len);
  }
}

static bool is_blank(uint8_t c) { return c == ' ' || c == '\t'; }

/* A server would drop the blanks around a value, so a hook must not see them either. */
static abx__cur take_value(abx__cur *in) {
  abx__cur value = abx__cur_blob(in);
  while (value.left && is_blank(value.at[0])) abx__cur_take(&value, 1);
  while (value.left && is_blank(value.at[value.left - 1])) value.left--;
  return value;
}

bool abx__fields_decode(abx__cur *in, abx__headers *fields) {
  while (in->left && !in->bad) {
    abx__cur name = abx__cur_blob(in), value = take_value(in);
    if (abx__headers_add(fields, (const char *)name.at, name.left, (const char *)value.at,
                         value.left) < 0)
      return false;
  }
  return !in->bad;
}

size_t abx__body_encode(abx__buf *out, uint32_t id, abx__pipe *body, size_t max) {
  size_t len = ABX__MIN(body->data.len, ABX__MIN(max, (size_t)ABX__MAX_DATA_MESSAGE));
  if (len == 0) return 0;
  abx__message_add(out, ABX__HTTP_DATA, id, body->data.data, len);
  abx__buf_consume(&body->data, len);
  return len;
}

void abx__body_encode_end(abx__buf *out, uint32_t id, const abx__pipe *body) {
  size_t start = abx__message_begin(out, ABX__HTTP_END, id);
  abx__fields_encode(out, &body->trailers);
  abx__message_end(out, start);
}

bool abx__body_decode_end(abx__cur in, abx__pipe *body) {
  while (in.left && !in.bad) {
    abx__cur name = abx__cur_blob(&in), value = take_value(&in);
    if (!abx__pipe_add_trailer(body, (const char *)name.at, name.left, (const char *)value.at,
                               value.left))
      return false;
  }
  body->ended = !in.bad;
  return body->ended;
}

void abx__credit_encode(abx__buf *out, uint32_t id, size_t *owed, size_t held) {
  if (*owed < held + ABX__LEAST_CREDIT) return;
  size_t start = abx__message_begin(out, ABX__HTTP_CREDIT, id);
  abx__buf_u32(out, (uint32_t)(*owed - held));
  abx__message_end(out, start);
  *owed = held;
}

bool abx__credit_decode(abx__cur in, size_t *in_flight) {
  size_t amount = abx__cur_u32(&in);
  if (!abx__cur_done(&in) || amount > *in_flight) return false;
  *in_flight -= amount;
  return true;
}
