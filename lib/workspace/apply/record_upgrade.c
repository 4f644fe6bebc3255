/* Upgrades old journal records. Records of version 1 have the SHA-256 of every file, and a large
 * file now has another hash. */
#include <stdio.h>
#include <unistd.h>

#include "os/sparse.h"
#include "workspace/apply/journal.h"
#include "workspace/apply/swap.h"

static bool is_large(const abx__state *state) {
  return abx__has_content(state) && state->size >= ABX__SPARSE_HASH_FROM;
}

/* Gives the new hash to each state in `edit` that `content` is the file of. */
static int rehash(abx__edit *edit, const abx__content *content, abx__error *error) {
  abx__state old = abx__state_of(content), new = old;
  if (!is_large(&old)) return 0;
  ABX__TRY(abx__content_sha256(content, old.hash, error));
  ABX__TRY(abx__pour(content, -1, &new, error));
  abx__state *states[] = {&edit->before, &edit->after, &edit->base};
  for (size_t i = 0; i < ABX__COUNT(states); i++)
    if (abx__same_content(states[i], &old)) memcpy(states[i]->hash, new.hash, sizeof new.hash);
  return 0;
}

/* The copy gets its new name too. A state that was never copied has none. */
static int rehash_copy(const abx__journal *journal, const char *name, abx__edit *edit,
                       const abx__state *state, abx__error *error) {
  char from[PATH_MAX], to[PATH_MAX];
  ABX__TRY(abx__record_content_path(journal, name, state, from, error));
  if (!is_large(state) || access(from, F_OK) != 0) return 0;
  abx__opened copy = {0};
  int rc = abx__record_open_content(journal, name, state, &copy, error);
  if (rc == 0) rc = rehash(edit, &copy.content, error);
  abx__opened_close(&copy);
  ABX__TRY(rc);
  ABX__TRY(abx__record_content_path(journal, name, state, to, error));
  if (access(to, F_OK) == 0 || link(from, to) == 0) return 0;
  return abx__copy_sparse(from, to, error);
}

/* A file that has changed since keeps the old hash, which then matches nothing. */
static int rehash_host_file(const abx__journal *journal, abx__edit *edit, const char *path,
                            abx__error *error) {
  abx__opened file = {0};
  int rc = abx__open_content(journal->root, path, &file, NULL) < 0
               ? 0
               : rehash(edit, &file.content, error);
  abx__opened_close(&file);
  return rc;
}

int abx__record_upgrade(const abx__journal *journal, abx__record *record, abx__error *error) {
  if (abx__json_int(record->facts, "version", ABX__RECORD_VERSION) == ABX__RECORD_VERSION) return 0;
  for (size_t i = 0; i < record->edits.count; i++) {
    abx__edit *edit = &record->edits.items[i];
    ABX__TRY(rehash_copy(journal, record->name, edit, &edit->before, error));
    ABX__TRY(rehash_copy(journal, record->name, edit, &edit->base, error));
    if (!is_large(&edit->after)) continue;
    char staged[PATH_MAX];
    ABX__TRY(abx__path(staged, error, "%.*s%s" ABX__STAGED_NAME, (int)edit->anchor, edit->path,
                       edit->anchor ? "/" : "", abx__json_string(record->facts, "token"), i));
    ABX__TRY(rehash_host_file(journal, edit, edit->path, error));
    ABX__TRY(rehash_host_file(journal, edit, staged, error));
  }
  return 0;
}
