/* Finds secrets in a stream, however it is split, and overwrites them. */
#include "secrets/mask.h"

#include "core/ascii.h"
#include "core/encode.h"

static bool next_pattern(abx__cur *all, abx__cur *pattern) {
  if (all->left == 0) return false;
  *pattern = abx__cur_blob(all);
  return !all->bad;
}

static abx__cur patterns_of(const abx__masker *masker) {
  return abx__cur_of(masker->patterns.data, masker->patterns.len);
}

void abx__masker_add(abx__masker *masker, const void *pattern, size_t len) {
  if (len < ABX__MIN_MASKED) return;
  for (abx__cur all = patterns_of(masker), known; next_pattern(&all, &known);)
    if (known.left == len && memcmp(known.at, pattern, len) == 0) return;
  abx__buf_blob(&masker->patterns, pattern, len);
}

void abx__masker_add_all(abx__masker *masker, const abx__masker *other) {
  abx__buf_add(&masker->patterns, other->patterns.data, other->patterns.len);
  masker->patterns.bad |= other->patterns.bad;
}

static void add_and_wipe(abx__masker *masker, abx__buf *spelling) {
  masker->patterns.bad |= spelling->bad;
  abx__masker_add(masker, spelling->data, spelling->len);
  abx__wipe_buf(spelling);
}

/* The characters that depend on the value alone, when it starts `offset` bytes into a triple. */
static void add_base64(abx__masker *masker, const char *value, size_t offset) {
  abx__buf shifted = {0}, encoded = {0};
  abx__buf_add(&shifted, "..", offset);
  abx__buf_text(&shifted, value);
  abx__base64_encode(&encoded, shifted.data, shifted.len);
  size_t start = (offset * 8 + 5) / 6, end = shifted.len * 8 / 6;
  if (shifted.bad || encoded.bad)
    masker->patterns.bad = true;
  else
    abx__masker_add(masker, encoded.data + start, end - start);
  abx__wipe_buf(&shifted);
  abx__wipe_buf(&encoded);
}

static void add_json(abx__masker *masker, const char *value, const char *escaped) {
  abx__buf spelling = {0};
  for (; *value; value++) {
    if (strchr(escaped, *value)) abx__buf_u8(&spelling, '\\');
    abx__buf_add(&spelling, value, 1);
  }
  add_and_wipe(masker, &spelling);
}

void abx__masker_add_secret(abx__masker *masker, const char *value) {
  size_t len = strlen(value);
  if (len < ABX__MIN_MASKED) return;
  abx__masker_add(masker, value, len);
  abx__buf spelling = {0}, nested = {0};
  abx__percent_encode(&spelling, value);
  /* A redirect to a sign-in page carries the request's URL inside its own. */
  if (!spelling.bad) abx__percent_encode(&nested, (const char *)spelling.data);
  add_and_wipe(masker, &nested);
  add_and_wipe(masker, &spelling);
  add_json(masker, value, "\"\\");
  add_json(masker, value, "\"\\/");
  for (size_t offset = 0; offset < 3; offset++) add_base64(masker, value, offset);
}

/* Finds in `from` and overwrites in `to`, which may be the same. */
static bool overwrite(abx__cur pattern, const uint8_t *from, uint8_t *to, size_t len) {
  size_t masked_to = 0;
  for (size_t at = 0; at < len;) {
    const uint8_t *found = memmem(from + at, len - at, pattern.at, pattern.left);
    if (!found) break;
    size_t start = (size_t)(found - from), end = start + pattern.left;
    at = start + 1;
    if (start < masked_to) start = masked_to;
    memset(to + start, '*', end - start);
    masked_to = end;
  }
  return masked_to > 0;
}

static bool is_token_byte(uint8_t byte) {
  return abx__ascii_alnum(byte) || (byte && strchr("-_.~+/=%\\", byte));
}

/* How much of the end of `text` may yet turn out to be the pattern. Only its first bytes are
 * compared: the guest sees what is held back, and could otherwise guess it a byte at a time. */
static size_t suspect_tail(abx__cur pattern, const abx__buf *text) {
  const uint8_t *end = text->data + text->len, *word = end;
  const uint8_t *earliest = end - ABX__MIN(text->len, pattern.left - 1);
  size_t compared = ABX__MIN(pattern.left / 4, (size_t)ABX__MAX_SHOWN) + 1;
  if (!memmem(earliest, (size_t)(end - earliest), pattern.at, compared)) return 0;
  bool is_token = true;
  for (size_t i = 0; i < pattern.left && is_token; i++) is_token = is_token_byte(pattern.at[i]);
  while (word > earliest && (is_token ? is_token_byte(word[-1]) : word[-1] != '\n')) word--;
  const uint8_t *start = memmem(word, (size_t)(end - word), pattern.at, compared);
  return start ? (size_t)(end - start) : 0;
}

void abx__masker_feed(abx__masker *masker, const void *data, size_t len, abx__buf *out) {
  if (len == 0) return;
  abx__buf *seen = &masker->seen, *made = &masker->made;
  abx__buf_add(seen, data, len);
  abx__buf_add(made, data, len);
  if (seen->bad || made->bad || masker->patterns.bad) {
    out->bad = true;
    return;
  }
  size_t keep = 0, hold = 0, due = masker->held + len;
  for (abx__cur all = patterns_of(masker), pattern; next_pattern(&all, &pattern);) {
    masker->found |= overwrite(pattern, seen->data, made->data, seen->len);
    size_t reach = ABX__MIN(pattern.left - 1, seen->len), tail = suspect_tail(pattern, seen);
    if (reach > keep) keep = reach;
    if (tail > hold) hold = tail;
  }
  masker->held = ABX__MIN(hold, due);
  abx__buf_add(out, made->data + made->len - due, due - masker->held);
  abx__buf_consume(seen, seen->len - keep);
  abx__buf_consume(made, made->len - keep);
}

void abx__masker_finish(abx__masker *masker, abx__buf *out) {
  if (masker->held)
    abx__buf_add(out, masker->made.data + masker->made.len - masker->held, masker->held);
  masker->held = 0;
  abx__buf_consume(&masker->seen, masker->seen.len);
  abx__buf_consume(&masker->made, masker->made.len);
}

void abx__masker_apply(const abx__masker *masker, void *data, size_t len) {
  /* Longer patterns go first, since masking one that they contain would hide them. */
  for (size_t below = SIZE_MAX, longest; below > 0; below = longest) {
    longest = 0;
    for (abx__cur all = patterns_of(masker), pattern; next_pattern(&all, &pattern);) {
      if (pattern.left == below) overwrite(pattern, data, data, len);
      if (pattern.left < below && pattern.left <= len && pattern.left > longest)
        longest = pattern.left;
    }
  }
}

void abx__masker_apply_fields(const abx__masker *masker, abx__headers *fields) {
  for (size_t i = 0; i < fields->count; i++) {
    abx__masker_apply(masker, fields->items[i].name, fields->items[i].name_len);
    abx__masker_apply(masker, fields->items[i].value, fields->items[i].value_len);
  }
}

void abx__masker_free(abx__masker *masker) {
  abx__wipe_buf(&masker->patterns);
  abx__wipe_buf(&masker->seen);
  abx__wipe_buf(&masker->made);
  masker->held = 0;
}
