#include "http/mask.h"

#include "http/encode.h"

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
  abx__buf spelling = {0};
  abx__percent_encode(&spelling, value);
  add_and_wipe(masker, &spelling);
  add_json(masker, value, "\"\\");
  add_json(masker, value, "\"\\/");
  for (size_t offset = 0; offset < 3; offset++) add_base64(masker, value, offset);
}

/* Finds in `from` and overwrites in `to`, which may be the same. */
static void overwrite(abx__cur pattern, const uint8_t *from, uint8_t *to, size_t len) {
  size_t masked_to = 0;
  for (size_t at = 0; at < len;) {
    const uint8_t *found = memmem(from + at, len - at, pattern.at, pattern.left);
    if (!found) return;
    size_t start = (size_t)(found - from), end = start + pattern.left;
    at = start + 1;
    if (start < masked_to) start = masked_to;
    memset(to + start, '*', end - start);
    masked_to = end;
  }
}

/* The longest tail of `text` that begins the pattern without being all of it. */
static size_t open_tail(abx__cur pattern, const abx__buf *text) {
  const uint8_t *end = text->data + text->len;
  const uint8_t *at = end - ABX__MIN(text->len, pattern.left - 1);
  for (; (at = memchr(at, pattern.at[0], (size_t)(end - at))); at++)
    if (memcmp(at, pattern.at, (size_t)(end - at)) == 0) return (size_t)(end - at);
  return 0;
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
    overwrite(pattern, seen->data, made->data, seen->len);
    size_t tail = open_tail(pattern, seen);
    if (tail > keep) keep = tail;
    if (tail > hold && tail > ABX__MIN(pattern.left / 4, (size_t)ABX__MAX_SHOWN)) hold = tail;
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
