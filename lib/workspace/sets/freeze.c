/* Asks a guest for its changed files, and stores them as a change set. The guest is told the stamp
 * of each file that the host has already seen, and sends only those that have another. Its answer,
 * laid over the latest set, gives the guest's files; comparing those with the baseline gives the
 * changes. So an unchanged disk needs no guest at all. */
#include "workspace/sets/freeze.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/path/paths.h"
#include "workspace/sets/checkpoint.h"
#include "workspace/sets/leftovers.h"
#include "workspace/sets/pack.h"

typedef struct freezing {
  abx__freezer freezer;
  abx__changeset *latest;
  abx__set_tables next;
  bool learned; /* `next` knows more than the latest set, even if the changes are the same */
  char draft[PATH_MAX];
  int fd;
  abx__pack pack;
  abx__error *error;
} freezing;

/* Returns how many of the paths may bring files that a plain scan leaves out, or an error. */
static int add_asked(abx__store *store, json_t *paths, abx__error *error) {
  int widening = 0;
  size_t i;
  json_t *item;
  json_array_foreach(paths, i, item) {
    char path[PATH_MAX];
    if (!json_is_string(item)) continue;
    ABX__TRY(abx__path(path, error, "%s", json_string_value(item)));
    size_t len = strlen(path);
    while (len && path[len - 1] == '/') path[--len] = '\0';
    /* Naming a folder that is not itself ignored, such as src, does not bring its build output. */
    if (!abx__is_plain_path(path) ||
        !abx__is_left_out(abx__ignores_judge(&store->rules, path, true)))
      continue;
    ABX__TRY(abx__ignores_add(&store->rules, ABX__RULES_ASKED, "", "", path, len, error));
    widening++;
  }
  return widening;
}

static bool has_sets(const char *store) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/latest", store) < 0 || access(path, F_OK) == 0;
}

static bool names_leftover(const json_t *named, const json_t *leftovers) {
  for (size_t i = 0; i < json_array_size(named); i++)
    if (abx__leftovers_cover(leftovers, json_string_value(json_array_get(named, i)))) return true;
  return false;
}

static int recall(freezing *self) {
  if (!(self->latest = abx__changeset_latest(&self->freezer.store))) return 0;
  const abx__table *seen = &self->latest->storage->tables.seen;
  for (size_t i = 0; i < seen->count; i++)
    abx__table_add(&self->freezer.known, &seen->entries[i], false);
  return abx__table_check(&self->freezer.known, self->error);
}

static int need_guest(abx__error *error) {
  return abx__fail(error, ABX_EAGAIN, "only the guest can tell what has changed");
}

/* Adds one path to the next set. `seen` is NULL if neither the latest set nor the guest named it.
 */
static int compare(freezing *self, const char *path, const abx__file_entry *seen) {
  const abx__store *store = &self->freezer.store;
  const abx__file_entry *original = abx__table_find(&store->origin, path);
  abx__file_entry before = *abx__store_find(store, &store->moved, path);
  abx__file_entry after = seen ? *seen : original ? *original : (abx__file_entry){0};
  before.path = after.path = path;
  if (!abx__freezer_covers(&self->freezer, path)) {
    abx__table_add(&self->next.seen, seen ? seen : &(abx__file_entry){path, before.content}, false);
    return 0;
  }
  if (!seen && !original && before.content.mode && !self->freezer.spec->guest)
    return need_guest(self->error);
  /* It was once asked for or tracked, or newer rules cover it. */
  if (self->freezer.spec->guest && !before.content.mode && after.content.mode &&
      !abx__freezer_allows(&self->freezer, path))
    after.content = (abx__content){0};

  int equal = before.content.mode && after.content.mode
                  ? abx__content_equal(&before.content, &after.content, self->error)
                  : before.content.mode == after.content.mode;
  if (equal < 0) return equal;
  if (equal && after.content.mode) {
    /* From now on these two compare at no cost. */
    uint32_t mode = after.content.mode;
    self->learned |= seen && after.content.fd != store->pack;
    after.content = before.content;
    after.content.mode = mode;
  }
  if (after.content.mode ? seen != NULL : original || before.content.mode)
    abx__table_add(&self->next.seen, &after, false);
  if (!equal || before.content.mode != after.content.mode) {
    abx__table_add(&self->next.before, &before, false);
    abx__table_add(&self->next.after, &after, false);
  }
  return 0;
}

static bool guest_has(const freezing *self, const char *path) {
  return abx__store_find(&self->freezer.store, &self->next.seen, path)->content.mode != 0;
}

static bool guest_has_beneath(const freezing *self, const abx__table *table, const char *folder) {
  size_t len = strlen(folder);
  for (size_t i = abx__table_seek(table, folder);
       i < table->count && strncmp(table->entries[i].path, folder, len) == 0; i++)
    if (guest_has(self, table->entries[i].path)) return true;
  return false;
}

/* A file beneath a link is the classic way out of a folder. No real disk has one. */
static int check_tree(const freezing *self, const char *path) {
  char folder[PATH_MAX + 1];
  snprintf(folder, sizeof folder, "%s/", path);
  bool broken = guest_has_beneath(self, &self->freezer.store.origin, folder) ||
                guest_has_beneath(self, &self->next.seen, folder);
  folder[strlen(path)] = '\0';
  for (char *slash; !broken && (slash = strrchr(folder, '/'));) {
    *slash = '\0';
    broken = guest_has(self, folder);
  }
  if (!broken) return 0;
  return abx__fail(self->error, ABX_EGUEST,
                   "the guest reported a file and a folder of one name at %s; if it was being "
                   "changed just then, try again",
                   ABX__SHOWN(path));
}

static int compose(freezing *self) {
  const abx__freezer *freezer = &self->freezer;
  abx__join join = {.tables = {&freezer->store.moved, &freezer->known, &freezer->fresh}};
  for (const char *path; (path = abx__join_step(&join));)
    ABX__TRY(compare(self, path, join.found[2] ? join.found[2] : join.found[1]));
  ABX__TRY(abx__table_check(&self->next.seen, self->error));
  ABX__TRY(abx__table_check(&self->next.before, self->error));
  ABX__TRY(abx__table_check(&self->next.after, self->error));

  uint64_t bytes = 0, length = 0;
  const abx__file_entry *largest = &(abx__file_entry){.path = ""};
  for (size_t i = 0; i < self->next.after.count; i++) {
    const abx__file_entry *entry = &self->next.after.entries[i];
    bytes += entry->content.size - entry->content.holes;
    length += entry->content.size;
    if (entry->content.size > largest->content.size) largest = entry;
  }
  ABX__TRY(abx__check_totals(&freezer->spec->limits, self->next.after.count, bytes, largest->path,
                             self->error));
  ABX__TRY(abx__check_length(&freezer->spec->limits, length, largest->path, self->error));
  for (size_t i = 0; i < freezer->fresh.count; i++)
    if (freezer->fresh.entries[i].content.mode)
      ABX__TRY(check_tree(self, freezer->fresh.entries[i].path));
  return 0;
}

/* Compares the bytes, since an id must never come to mean other changes than those reviewed. */
static int same_as_latest(const freezing *self) {
  const abx__changeset *latest = self->latest;
  if (!latest || latest->count != self->next.after.count ||
      !json_equal(latest->new_repositories, json_object_get(self->next.facts, "new_repositories")))
    return 0;
  int same = 1;
  for (size_t i = 0; same > 0 && i < latest->count; i++) {
    const abx__change *change = &latest->changes[i];
    same = strcmp(change->path, self->next.after.entries[i].path) == 0;
    if (same > 0)
      same = abx__content_same(&change->before, &self->next.before.entries[i].content, self->error);
    if (same > 0)
      same = abx__content_same(&change->after, &self->next.after.entries[i].content, self->error);
  }
  return same;
}

/* Each set stands alone, so what it takes over from the latest one is copied. */
static int write_set(freezing *self) {
  abx__set_tables *next = &self->next;
  int pack_fd = self->freezer.store.pack;
  for (size_t i = 0; self->latest && i < next->seen.count; i++) {
    abx__content *content = &next->seen.entries[i].content;
    if (content->mode && content->fd == self->latest->storage->fd)
      ABX__TRY(abx__pack_copy(&self->pack, content, content, self->error));
  }
  for (size_t i = 0; i < next->after.count; i++) {
    const abx__file_entry *seen = abx__table_find(&next->seen, next->after.entries[i].path);
    if (seen) next->after.entries[i].content = seen->content;
  }
  uint64_t tail = abx__pack_size(&self->pack);
  abx__table_encode(&next->seen, pack_fd, &self->pack.pending);
  abx__table_encode(&next->before, pack_fd, &self->pack.pending);
  abx__table_encode(&next->after, pack_fd, &self->pack.pending);
  abx__json_dump(&self->pack.pending, next->facts, true);
  abx__buf_u64(&self->pack.pending, tail);
  ABX__TRY(abx__pack_flush(&self->pack, self->error));
  if (ftruncate(self->fd, (off_t)self->pack.written) != 0 ||
      (next->seen.count && fdatasync(self->fd) != 0))
    return abx__fail_errno(self->error, "cannot save the change set");
  return 0;
}

static int keep(freezing *self, char id[ABX__SET_ID_SIZE]) {
  int same = same_as_latest(self);
  if (same < 0) return same;
  if (same) {
    memcpy(id, self->latest->id, ABX__SET_ID_SIZE);
    if (!self->learned && !self->freezer.fresh.count &&
        json_equal(self->next.facts, self->latest->storage->tables.facts))
      return 0;
  } else {
    uint8_t random[ABX__SET_ID_SIZE / 2];
    ABX__TRY(abx__random(random, sizeof random, self->error));
    abx__hex(id, random, sizeof random);
  }
  ABX__TRY(write_set(self));
  return abx__changeset_publish(&self->freezer.store, self->draft, id,
                                self->freezer.spec->limits.size, self->error);
}

static int settle_facts(freezing *self, bool asked) {
  const abx__freeze_spec *spec = self->freezer.spec;
  bool inherits = !spec->guest && self->latest;
  json_t *facts = self->next.facts =
      json_copy(inherits ? self->latest->storage->tables.facts : self->freezer.facts);
  bool by_name = asked || spec->only_named ||
                 names_leftover(spec->named, json_object_get(facts, "hidden")) ||
                 names_leftover(spec->named, json_object_get(facts, "ignored"));
  return json_object_set_new(facts, "by_name", json_boolean(by_name))
             ? abx__fail_memory(self->error)
             : 0;
}

/* A set from before `tracked` was recorded may lack work. */
static bool latest_tells(const freezing *self) {
  const abx__changeset *latest = self->latest;
  return latest && latest->tracked && !latest->by_name && !self->freezer.spec->only_named &&
         !names_leftover(self->freezer.spec->named, latest->hidden) &&
         !names_leftover(self->freezer.spec->named, latest->ignored);
}

static int run(freezing *self, char id[ABX__SET_ID_SIZE]) {
  abx__freezer *freezer = &self->freezer;
  const abx__freeze_spec *spec = freezer->spec;
  if (!freezer->facts) return abx__fail_memory(self->error);
  if (!spec->guest && !abx__store_is_current(spec->store)) return need_guest(self->error);
  ABX__TRY(abx__store_open(&freezer->store, spec->store, self->error));
  int asked = add_asked(&freezer->store, spec->named, self->error);
  if (asked < 0) return asked;
  ABX__TRY(recall(self));
  bool untouched = abx__json_bool(freezer->store.facts, "read_only") || !has_sets(spec->store);
  if (!spec->guest && !untouched && (asked || !latest_tells(self))) return need_guest(self->error);

  ABX__TRY(abx__path(self->draft, self->error, "%s/sets/draft", spec->store));
  if ((self->fd = open(self->draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) < 0)
    return abx__fail_errno(self->error, "cannot make %s", ABX__SHOWN(self->draft));
  ABX__TRY(abx__pack_open(&self->pack, self->fd, self->error));
  if (spec->guest) ABX__TRY(abx__freezer_receive(freezer));
  ABX__TRY(compose(self));
  ABX__TRY(settle_facts(self, asked));
  if (freezer->fresh.count)
    ABX__TRY(abx__checkpoint_after_scan(spec->store, spec->guest, self->error));
  return keep(self, id);
}

int abx__freeze(const abx__freeze_spec *spec, abx__changeset **out, abx__error *error) {
  freezing self = {
      .freezer = {.spec = spec,
                  .store.pack = -1,
                  .pack = &self.pack,
                  .facts = json_pack("{s[] s[] s{} s[] s[] s[]}", "new_repositories", "refs",
                                     "commits", "tracked", "ignored", "hidden"),
                  .error = error},
      .fd = -1,
      .error = error};
  char id[ABX__SET_ID_SIZE];
  int rc = run(&self, id);
  if (self.fd >= 0) unlink(self.draft);
  abx__close(&self.fd);
  abx__pack_free(&self.pack);
  abx__set_tables_free(&self.next);
  abx__changeset_free(self.latest);
  abx__table_free(&self.freezer.known);
  abx__table_free(&self.freezer.fresh);
  json_decref(self.freezer.facts);
  abx__store_close(&self.freezer.store);
  return rc < 0 ? rc : abx__changeset_load(spec->store, id, out, error);
}
