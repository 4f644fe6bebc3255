/* Asks the helper how texts differ, and checks its answers. */
#include "workspace/diff/compare.h"

#include <pthread.h>
#include <stdlib.h>

enum { PATIENCE_MS = 120 * 1000, ATTEMPTS = 2 };

int abx__lines_of(const abx__buf *text, abx__lines *out, abx__error *error) {
  *out = (abx__lines){.text = text->len ? text->data : (const uint8_t *)""};
  size_t breaks = 0;
  for (size_t i = 0; i < text->len; i++) breaks += text->data[i] == '\n';
  if (!(out->starts = calloc(breaks + 2, sizeof *out->starts))) return abx__fail_memory(error);
  for (size_t at = 0; at < text->len;) {
    const uint8_t *end = memchr(out->text + at, '\n', text->len - at);
    at = end ? (size_t)(end - out->text) + 1 : text->len;
    out->starts[++out->count] = (uint32_t)at;
  }
  return 0;
}

abx__cur abx__lines_span(const abx__lines *lines, uint32_t first, uint32_t end) {
  return abx__cur_of(lines->text + lines->starts[first], lines->starts[end] - lines->starts[first]);
}

static bool is_same(abx__cur a, abx__cur b) {
  return a.left == b.left && memcmp(a.at, b.at, a.left) == 0;
}

bool abx__edits_are_true(const abx__edit *edits, size_t count, const abx__lines *old,
                         const abx__lines *new) {
  uint32_t old_at = 0, new_at = 0;
  for (size_t i = 0; i < count; i++) {
    abx__edit edit = edits[i];
    if (edit.old_start < old_at || edit.old_end < edit.old_start || edit.old_end > old->count ||
        edit.new_start < new_at || edit.new_end < edit.new_start || edit.new_end > new->count ||
        !is_same(abx__lines_span(old, old_at, edit.old_start),
                 abx__lines_span(new, new_at, edit.new_start)))
      return false;
    old_at = edit.old_end;
    new_at = edit.new_end;
  }
  return is_same(abx__lines_span(old, old_at, old->count),
                 abx__lines_span(new, new_at, new->count));
}

/* ---- The thread's helper --------------------------------------------------------------------- */

static pthread_key_t helper_key;
static int key_status;

static void end_helper(void *call) {
  abx__call_close(call);
  free(call);
}

static void make_key(void) { key_status = pthread_key_create(&helper_key, end_helper); }

static abx__call *call_of_thread(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_key);
  if (key_status != 0) return NULL;
  abx__call *call = pthread_getspecific(helper_key);
  if (call || !(call = calloc(1, sizeof *call)) || pthread_setspecific(helper_key, call) == 0)
    return call;
  free(call);
  return NULL;
}

/* Runs `ask`, and once more with a new helper if the first has ended. */
static int with_helper(int (*ask)(abx__call *, void *, abx__error *), void *user,
                       abx__error *error) {
  static const abx__helper_spec spec = {"diff", "the helper that compares files"};
  abx__call *call = call_of_thread();
  if (!call) return abx__fail_memory(error);
  for (int attempt = 1;; attempt++) {
    if (!call->is_open) ABX__TRY(abx__call_open(call, NULL, &spec, PATIENCE_MS, error));
    int rc = ask(call, user, error);
    bool has_ended = !call->is_open;
    if (rc < 0) abx__call_close(call);
    if (rc == 0 || !has_ended || attempt == ATTEMPTS) return rc;
  }
}

/* ---- Questions ------------------------------------------------------------------------------- */

typedef struct edits_question {
  const abx__lines *old, *new;
  bool for_reading;
  abx__buf *edits;
} edits_question;

static int ask_edits(abx__call *call, void *user, abx__error *error) {
  const edits_question *self = user;
  abx__buf *edits = self->edits;
  abx__buf_u8(abx__transfer_begin(&call->channel, ABX__COMPARE_EDITS), self->for_reading);
  abx__transfer_end(&call->channel);
  abx__call_send_whole(&call->channel, self->old->text, self->old->starts[self->old->count]);
  abx__call_send_whole(&call->channel, self->new->text, self->new->starts[self->new->count]);
  abx__buf_clear(edits);
  edits->max = (self->old->count + 1) * sizeof(abx__edit);
  ABX__TRY(abx__call_receive_whole(call, edits, error));
  bool is_true = edits->len % sizeof(abx__edit) == 0 &&
                 abx__edits_are_true((void *)edits->data, edits->len / sizeof(abx__edit), self->old,
                                     self->new);
  return is_true ? 0 : abx__call_nonsense(call, error);
}

int abx__find_edits(const abx__lines *old, const abx__lines *new, bool for_reading, abx__buf *edits,
                    abx__error *error) {
  if (abx__edits_are_true(NULL, 0, old, new)) return 0;
  if (old->count && new->count)
    return with_helper(ask_edits, &(edits_question){old, new, for_reading, edits}, error);
  abx__buf_add(edits, &(abx__edit){0, old->count, 0, new->count}, sizeof(abx__edit));
  return edits->bad ? abx__fail_memory(error) : 0;
}

typedef struct likeness_question {
  size_t old_count, new_count;
  abx__text_source load;
  void *user;
  abx__buf *scores;
} likeness_question;

static int ask_likeness(abx__call *call, void *user, abx__error *error) {
  const likeness_question *self = user;
  abx__buf *request = abx__transfer_begin(&call->channel, ABX__COMPARE_LIKENESS);
  abx__buf_u32(request, (uint32_t)self->old_count);
  abx__buf_u32(request, (uint32_t)self->new_count);
  abx__transfer_end(&call->channel);
  for (size_t i = 0; i < self->old_count + self->new_count; i++) {
    abx__buf text = {0};
    int rc = self->load(self->user, i, &text, error);
    if (rc == 0) abx__call_send_whole(&call->channel, text.data, text.len);
    abx__buf_free(&text);
    if (rc < 0) return rc;
  }
  abx__buf_clear(self->scores);
  self->scores->max = self->old_count * self->new_count;
  ABX__TRY(abx__call_receive_whole(call, self->scores, error));
  return self->scores->len == self->scores->max ? 0 : abx__call_nonsense(call, error);
}

int abx__find_likeness(size_t old_count, size_t new_count, abx__text_source load, void *user,
                       abx__buf *scores, abx__error *error) {
  return with_helper(ask_likeness, &(likeness_question){old_count, new_count, load, user, scores},
                     error);
}
