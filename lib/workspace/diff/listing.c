/* Builds the listing of a change set, and pairs up its renames. */
#include "workspace/diff/listing.h"

#include <stdlib.h>

#include "workspace/diff/compare.h"
#include "workspace/diff/merge.h"
#include "workspace/file/beneath.h"

/* Likeness is measured between every deleted and every added file, so only within these caps. */
enum { SIMILAR_MAX_FILES = 400, SIMILAR_MAX_SIZE = 1 << 20, SIMILAR_PERCENT = 60 };

static const char *name_change(const abx__change *change, abx__error *error) {
  uint32_t before = change->before.mode, after = change->after.mode;
  if (!before || !after) return after ? "added" : "deleted";
  if (before == after || before == ABX__MODE_LINK || after == ABX__MODE_LINK) return "modified";
  int equal = abx__content_equal(&change->before, &change->after, error);
  return equal < 0 ? NULL : equal ? "mode" : "modified";
}

int abx__listing_make(const abx__change *changes, size_t count, abx__listing *out,
                      abx__error *error) {
  *out = (abx__listing){.files = calloc(count + 1, sizeof *out->files)};
  if (!out->files) return abx__fail_memory(error);
  for (; out->count < count; out->count++) {
    const abx__change *change = &changes[out->count];
    const char *name = name_change(change, error);
    if (!name) return error->code;
    out->files[out->count] = (abx__file){.path = change->path,
                                         .change = name,
                                         .before = change->before,
                                         .after = change->after,
                                         .selected = true};
  }
  return 0;
}

void abx__listing_free(abx__listing *listing) {
  for (size_t i = 0; i < listing->count; i++) {
    json_decref(listing->files[i].risks);
    free(listing->files[i].denied);
    free(listing->files[i].reason);
    abx__original *original = listing->files[i].original;
    if (!original) continue;
    free(original->path);
    abx__buf_free(&original->bytes);
    free(original);
  }
  free(listing->files);
  *listing = (abx__listing){0};
}

static int path_against_file(const void *path, const void *file) {
  return strcmp(path, ((const abx__file *)file)->path);
}

abx__file *abx__listing_find(const abx__listing *listing, const char *path) {
  return bsearch(path, listing->files, listing->count, sizeof *listing->files, path_against_file);
}

bool abx__file_within(const abx__file *file, const char *path) {
  return !*path || abx__path_within(file->path, path) ||
         (file->old_path && abx__path_within(file->old_path, path));
}

int abx__file_add_risk(abx__file *file, const char *reason, abx__error *error) {
  for (size_t i = 0; i < json_array_size(file->risks); i++)
    if (!strcmp(json_string_value(json_array_get(file->risks, i)), reason)) return 0;
  if (!file->risks) file->risks = json_array();
  return json_array_append_new(file->risks, abx__json_text(reason)) < 0 ? abx__fail_memory(error)
                                                                        : 0;
}

bool abx__file_is_settled(const abx__file *file) {
  return file->on_host && file->outlook == ABX__APPLIES;
}

const char *abx__file_hold(const abx__file *file, abx__buf *reason) {
  if (abx__file_is_settled(file)) return NULL;
  bool risky = file->risks && !file->accept_risks;
  const char *why = file->denied                     ? "policy"
                    : file->outlook == ABX__STALE    ? "stale"
                    : risky                          ? "risk"
                    : file->outlook == ABX__CONFLICT ? "conflict"
                                                     : NULL;
  if (!why || !reason) return why;
  if (file->denied) {
    abx__buf_text(reason, file->denied);
  } else if (file->outlook == ABX__STALE) {
    abx__buf_text(reason, "it was exported or refreshed after this set was frozen");
  } else if (risky) {
    for (size_t i = 0; i < json_array_size(file->risks); i++)
      abx__buf_printf(reason, "%s%s", i ? "; " : "",
                      json_string_value(json_array_get(file->risks, i)));
  } else {
    abx__buf_text(reason, file->reason);
  }
  return why;
}

/* ---- Renames --------------------------------------------------------------------------------- */

typedef struct candidate {
  abx__file *file;
  const abx__content *content;
  bool deleted, hashed, paired;
  abx__state state;
} candidate;

static void pair(candidate *deleted, candidate *added) {
  added->file->old_path = deleted->file->path;
  added->file->change = "renamed";
  added->file->before = deleted->file->before;
  deleted->file->path = NULL;
  deleted->paired = added->paired = true;
}

/* Puts equal files side by side, the deleted ones first, and each kind in the order of its names,
 * so that when a folder moves its identical files keep theirs. */
static int by_content(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  if (a->content->size != b->content->size) return a->content->size < b->content->size ? -1 : 1;
  int order = memcmp(a->state.hash, b->state.hash, sizeof a->state.hash);
  if (order == 0) order = b->deleted - a->deleted;
  if (order == 0) order = strcmp(abx__last_name(a->file->path), abx__last_name(b->file->path));
  return order ? order : strcmp(a->file->path, b->file->path);
}

/* Where the run of equal candidates at `start` ends, and where its added ones begin. */
static size_t run_end(const candidate *all, size_t count, size_t start, size_t *first_added) {
  size_t end = start;
  *first_added = start;
  for (; end < count && all[end].content->size == all[start].content->size &&
         !memcmp(all[end].state.hash, all[start].state.hash, ABX__HASH_SIZE);
       end++)
    *first_added += all[end].deleted;
  return end;
}

static int pair_identical(candidate *all, size_t count, abx__job *job, abx__error *error) {
  qsort(all, count, sizeof *all, by_content);
  for (size_t start = 0, end, added; start < count; start = end) {
    end = run_end(all, count, start, &added);
    for (size_t i = start; i < end && added > start && added < end; i++) {
      if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
      ABX__TRY(abx__pour(all[i].content, -1, &all[i].state, error));
      all[i].hashed = true;
    }
  }
  qsort(all, count, sizeof *all, by_content);
  for (size_t start = 0, end, added; start < count; start = end) {
    end = run_end(all, count, start, &added);
    for (size_t i = 0; all[start].hashed && start + i < added && added + i < end; i++)
      pair(&all[start + i], &all[added + i]);
  }
  return 0;
}

static int load_candidate(void *user, size_t index, abx__buf *text, abx__error *error) {
  const abx__content *content = ((candidate **)user)[index]->content;
  int rc = content->size <= SIMILAR_MAX_SIZE ? abx__load_text(content, text, error) : 0;
  if (rc == 0) abx__buf_clear(text);
  return rc < 0 ? rc : 0;
}

static int pair_similar(candidate *all, size_t count, abx__error *error) {
  candidate *left[SIMILAR_MAX_FILES]; /* the deleted ones first */
  size_t total = 0, deleted = 0;
  for (size_t i = 0; i < count; i++) {
    total += !all[i].paired;
    deleted += !all[i].paired && all[i].deleted;
  }
  if (deleted == 0 || deleted == total || total > SIMILAR_MAX_FILES) return 0;
  for (size_t i = 0, old = 0, new = deleted; i < count; i++)
    if (!all[i].paired) left[all[i].deleted ? old++ : new ++] = &all[i];

  abx__buf scores = {0};
  size_t added = total - deleted;
  int rc = abx__find_likeness(deleted, added, load_candidate, (void *)left, &scores, error);
  for (size_t i = 0; rc == 0 && i < deleted; i++) {
    candidate *best = NULL;
    int best_score = SIMILAR_PERCENT - 1;
    for (size_t j = 0; j < added; j++) {
      int score = scores.data[i * added + j];
      if (left[deleted + j]->paired || score <= best_score) continue;
      best = left[deleted + j];
      best_score = score;
    }
    if (best) pair(left[i], best);
  }
  abx__buf_free(&scores);
  return rc;
}

int abx__listing_pair_renames(abx__listing *listing, abx__job *job, abx__error *error) {
  candidate *all = calloc(listing->count + 1, sizeof *all);
  if (!all) return abx__fail_memory(error);
  size_t count = 0;
  for (abx__file *file = listing->files; file < listing->files + listing->count; file++) {
    const abx__content *content = file->after.mode ? &file->after : &file->before;
    if ((!file->before.mode || !file->after.mode) && content->mode != ABX__MODE_LINK &&
        content->size > 0)
      all[count++] = (candidate){.file = file, .content = content, .deleted = !file->after.mode};
  }
  int rc = pair_identical(all, count, job, error);
  if (rc == 0) rc = pair_similar(all, count, error);
  free(all);

  size_t kept = 0;
  for (size_t i = 0; i < listing->count; i++)
    if (listing->files[i].path) listing->files[kept++] = listing->files[i];
  listing->count = kept;
  return rc;
}
