/* Handles secrets that are a segment of a URL's path. Rules, hooks and the log see the secret's
 * `segment`. */
#include "core/encode.h"
#include "secrets/credentials.h"

static bool next_segment(const char **rest, abx__cur *segment) {
  if (**rest != '/') return false;
  *segment = abx__cur_of(*rest + 1, strcspn(*rest + 1, "/"));
  *rest += 1 + segment->left;
  return true;
}

/* Its index, or the number of secrets. */
static size_t secret_at(const abx__secrets *secrets, abx__secret_set among, abx__cur segment) {
  size_t i = 0;
  for (; i < secrets->count; i++) {
    const char *text = secrets->items[i].segment;
    if (among >> i & 1 && text && strlen(text) == segment.left &&
        memcmp(text, segment.at, segment.left) == 0)
      break;
  }
  return i;
}

typedef enum likeness { OTHER, MASK, VALUE } likeness;

/* A mask may leave the first bytes. They are not compared, so that a guest cannot test a guess. */
static likeness compare(const char *value, abx__cur segment) {
  abx__buf text = {0};
  abx__percent_decode(&text, (const char *)segment.at, segment.left);
  bool fits = !text.bad && text.len >= ABX__MIN_MASKED && text.len == strlen(value);
  unsigned from_value = 0, from_mask = 0;
  for (size_t i = 0; fits && i < text.len; i++) {
    from_value |= text.data[i] ^ (uint8_t)value[i];
    if (i >= ABX__MAX_SHOWN) from_mask |= text.data[i] ^ '*';
  }
  abx__wipe_buf(&text);
  return !fits ? OTHER : !from_value ? VALUE : !from_mask ? MASK : OTHER;
}

static bool restore(const abx__credentials *request, const abx__secret *secret,
                    abx__question *question, abx__buf *path) {
  const char *start = question->path, *rest = start;
  abx__cur segment;
  likeness found = OTHER;
  while (found == OTHER && next_segment(&rest, &segment)) found = compare(secret->value, segment);
  if (found == OTHER) return false;
  abx__buf restored = {0};
  abx__buf_add(&restored, start, (size_t)((const char *)segment.at - start));
  abx__buf_printf(&restored, "%s%s", secret->segment, rest);
  /* Two masks may look alike, and then only the place tells them apart. */
  abx__question trial = *question;
  trial.path = (const char *)restored.data;
  if (restored.bad || (found == MASK && !abx__secret_serves(secret, request->host, &trial))) {
    abx__buf_free(&restored);
    return false;
  }
  abx__wipe_buf(path);
  *path = restored;
  question->path = trial.path;
  return true;
}

void abx__segments_restore(const abx__credentials *request, abx__question *question,
                           abx__buf *path) {
  const abx__secrets *secrets = request->secrets;
  abx__secret_set left = request->bound;
  /* The place of one may lie beneath another, so each success starts the search again. */
  for (abx__secret_set before = 0; left != before;) {
    before = left;
    for (size_t i = 0; i < secrets->count; i++) {
      const abx__secret *secret = &secrets->items[i];
      if (left >> i & 1 && secret->segment && secret->value &&
          restore(request, secret, question, path))
        left &= ~((abx__secret_set)1 << i);
    }
  }
}

abx__secret_set abx__segments_in(const abx__credentials *request, const char *path) {
  abx__secret_set found = 0;
  for (abx__cur segment; request->bound && next_segment(&path, &segment);) {
    size_t i = secret_at(request->secrets, request->bound, segment);
    if (i < request->secrets->count) found |= (abx__secret_set)1 << i;
  }
  return found;
}

void abx__segments_inject(const abx__credentials *request, const char *path, abx__buf *out) {
  abx__secret_set left = request->used;
  for (abx__cur segment; left && next_segment(&path, &segment);) {
    size_t i = secret_at(request->secrets, left, segment);
    abx__buf_text(out, "/");
    if (i < request->secrets->count) {
      abx__percent_encode(out, request->secrets->items[i].value);
      left &= ~((abx__secret_set)1 << i);
    } else {
      abx__buf_add(out, segment.at, segment.left);
    }
  }
  abx__buf_text(out, path);
}
