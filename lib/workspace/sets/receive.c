/* Receives the files that a guest's scan reports. All that arrives is the guest's claim: each path,
 * mode, length and count is checked here, and its bytes go nowhere but to the end of one file in
 * the store. */
#include "core/text.h"
#include "workspace/path/paths.h"
#include "workspace/sets/freeze.h"
#include "workspace/sets/leftovers.h"
#include "workspace/sets/pack.h"

enum { MAX_REFS = 200000, MAX_REF_BYTES = 32 << 20, MAX_TRACKED_BYTES = 64 << 20 };

typedef struct receiver {
  abx__freezer *freezer;
  abx__transfer *guest;
  const abx__limits *limits;
  abx__error *error;
  char path[PATH_MAX]; /* of the last record */
  uint64_t files, bytes, length, expected_bytes;
  uint64_t free_bytes; /* that the file being received may have whatever the limits */
  json_t *repository;  /* that the next refs belong to */
  size_t refs, ref_bytes, tracked_bytes;
} receiver;

int abx__check_totals(const abx__limits *limits, uint64_t files, uint64_t bytes,
                      const char *largest, abx__error *error) {
  if (files > limits->files)
    return abx__fail(
        error, ABX_ELIMIT,
        "%llu files have changed, and the limit is %llu. The box keeps the work: "
        "name the paths that you want, delete some there, or raise workspace.limits.files",
        (unsigned long long)files, (unsigned long long)limits->files);
  if (bytes > limits->size)
    return abx__fail(
        error, ABX_ELIMIT,
        "the changed files hold %s, and the limit is %s%s%s. The box keeps the work: "
        "name the paths that you want, delete some there, or raise workspace.limits.size",
        ABX__SIZE_TEXT(bytes), ABX__SIZE_TEXT(limits->size), *largest ? "; one of them is " : "",
        ABX__SHOWN(largest));
  return 0;
}

int abx__check_length(const abx__limits *limits, uint64_t length, const char *longest,
                      abx__error *error) {
  if (length <= limits->size ||
      (limits->size && length <= INT64_MAX && (length - 1) / limits->size < limits->expansion))
    return 0;
  return abx__fail(error, ABX_ELIMIT,
                   "the changed files hold %s with their holes, and the limit is %llu times %s; "
                   "one of them is %s. The box keeps the work: delete some there, or raise "
                   "workspace.limits.size",
                   ABX__SIZE_TEXT(length), (unsigned long long)limits->expansion,
                   ABX__SIZE_TEXT(limits->size), ABX__SHOWN(longest));
}

int abx__receive_bytes(abx__job *job, abx__transfer *guest, uint64_t size, abx__content_sink sink,
                       void *user, abx__error *error) {
  for (;;) {
    abx__cur piece;
    int kind = abx__transfer_receive(guest, &piece, error);
    if (kind < 0 || kind == ABX__FILES_END) return kind;
    if (!abx__transfer_is_part(kind, &piece) || piece.left > size)
      return abx__transfer_nonsense(error);
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    size -= piece.left;
    if (sink) ABX__TRY(sink(user, piece.at, piece.left, error));
  }
}

bool abx__freezer_covers(const abx__freezer *freezer, const char *path) {
  const json_t *named = freezer->spec->named;
  for (size_t i = 0; freezer->spec->only_named && i < json_array_size(named); i++)
    if (abx__path_within(path, json_string_value(json_array_get(named, i)))) return true;
  return !freezer->spec->only_named;
}

static json_t *list_of(const receiver *self, const char *key) {
  return json_object_get(self->freezer->facts, key);
}

static int ask(const abx__freezer *freezer, abx__transfer *guest) {
  abx__buf in_baseline = {0};
  const abx__store *store = &freezer->store;
  abx__transfer_send(guest, ABX__FILES_RULES, store->rules.encoded.data, store->rules.encoded.len);
  abx__join join = {.tables = {&store->origin, &store->moved, &freezer->known}};
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_KNOWN);
  for (const char *path; (path = abx__join_step(&join));) {
    const abx__file_entry *base = join.found[1] ? join.found[1] : join.found[0];
    const abx__file_entry *seen = join.found[2] ? join.found[2] : join.found[0];
    bool present = seen && seen->content.mode;
    bool has_base = base && base->content.mode;
    if ((!present && !has_base) || !abx__freezer_covers(freezer, path)) continue;
    abx__buf_u8(&in_baseline, has_base);
    abx__buf_string(record, path);
    abx__buf_u64(record, present ? seen->guest_stamp : ABX__STAMP_ABSENT);
    abx__buf_u64(record, present ? seen->content.size : base->content.size);
    if (record->len < ABX__FILES_PIECE) continue;
    abx__transfer_end(guest);
    record = abx__transfer_begin(guest, ABX__FILES_KNOWN);
  }
  abx__transfer_end(guest);
  abx__transfer_send(guest, ABX__FILES_IN_BASELINE, in_baseline.data, in_baseline.len);
  for (size_t i = 0; i < json_array_size(freezer->spec->named); i++) {
    abx__buf_string(abx__transfer_begin(guest, ABX__FILES_NAMED),
                    json_string_value(json_array_get(freezer->spec->named, i)));
    abx__transfer_end(guest);
  }
  abx__transfer_send(guest, ABX__FILES_SCAN, &(uint8_t){freezer->spec->only_named}, 1);
  int rc = in_baseline.bad ? abx__fail_memory(freezer->error) : 0;
  abx__buf_free(&in_baseline);
  return rc;
}

static int take_summary(receiver *self, abx__cur body) {
  uint64_t files = abx__cur_u64(&body);
  self->expected_bytes = abx__cur_u64(&body);
  const char *largest = abx__cur_string(&body);
  if (!abx__cur_done(&body)) return abx__transfer_nonsense(self->error);
  return abx__check_totals(self->limits, files, self->expected_bytes, largest, self->error);
}

/* Strict order rules out a path being named twice. */
static int take_path(receiver *self, const char *path, const abx__cur *body) {
  if (!abx__cur_done(body) || !abx__is_plain_path(path) || strcmp(self->path, path) >= 0 ||
      !abx__freezer_covers(self->freezer, path))
    return abx__transfer_nonsense(self->error);
  memcpy(self->path, path, strlen(path) + 1);
  return 0;
}

/* Each is a new file, so the cap on files applies. */
static int take_tracked(receiver *self, abx__cur body) {
  json_t *tracked = list_of(self, "tracked");
  size_t count = json_array_size(tracked);
  const char *last = count ? json_string_value(json_array_get(tracked, count - 1)) : "";
  const char *path = abx__cur_string(&body);
  if (!abx__cur_done(&body) || !abx__is_plain_path(path) || strcmp(last, path) >= 0)
    return abx__transfer_nonsense(self->error);
  ABX__TRY(abx__check_totals(self->limits, count + 1, 0, "", self->error));
  if ((self->tracked_bytes += strlen(path)) > MAX_TRACKED_BYTES)
    return abx__fail(self->error, ABX_ELIMIT,
                     "the names of the ignored files that git tracks in the box take more than %s",
                     ABX__SIZE_TEXT(MAX_TRACKED_BYTES));
  return json_array_append_new(tracked, abx__json_text(path)) ? abx__fail_memory(self->error) : 0;
}

static int take_leftover(receiver *self, abx__cur body) {
  json_t *const lists[ABX__LEFTOVER_KINDS] = {[ABX__LEFTOVER_IGNORED] = list_of(self, "ignored"),
                                              [ABX__LEFTOVER_HIDDEN] = list_of(self, "hidden")};
  return abx__leftovers_take(lists, body, self->error);
}

bool abx__freezer_allows(const abx__freezer *freezer, const char *path) {
  if (abx__ignores_is_dependency(&freezer->store.rules, path, false)) return false;
  abx__standing standing = abx__ignores_judge(&freezer->store.rules, path, false);
  return standing == ABX__IGNORED
             ? abx__sorted_list_has(json_object_get(freezer->facts, "tracked"), path)
             : standing != ABX__EXCLUDED;
}

static int charge(receiver *self, uint64_t size) {
  self->files++;
  self->bytes += ABX__MIN(size, UINT64_MAX - self->bytes);
  return abx__check_totals(self->limits, self->files, self->bytes, self->path, self->error);
}

static int note_gone(receiver *self) {
  abx__freezer *freezer = self->freezer;
  if (!abx__store_find(&freezer->store, &freezer->known, self->path)->content.mode)
    return charge(self, 0);
  abx__table_add(&freezer->fresh, &(abx__file_entry){.path = self->path}, true);
  return 0;
}

static uint64_t data_size(const abx__content *content) { return content->size - content->holes; }

static int add_piece(void *user, const void *data, size_t len, abx__error *error) {
  receiver *self = user;
  abx__pack *pack = self->freezer->pack;
  if (pack->current.mode == ABX__MODE_LINK && (!data || memchr(data, '\0', len)))
    return abx__transfer_nonsense(error);
  ABX__TRY(abx__pack_add(pack, data, len, error));
  uint64_t bytes = data_size(&pack->current), done = self->bytes + bytes;
  if (self->expected_bytes)
    abx__job_progress(self->freezer->spec->job, "reading the changes",
                      ABX__MIN(done, self->expected_bytes), self->expected_bytes, "bytes");
  if (bytes <= self->free_bytes) return 0;
  return abx__check_totals(self->limits, self->files + 1, done, self->path, error);
}

static int charge_content(receiver *self, const abx__content *content) {
  self->length += content->size;
  return charge(self, data_size(content));
}

static int stage(receiver *self, abx__file_entry *entry, uint64_t size, const abx__content *base) {
  abx__pack *pack = self->freezer->pack;
  uint32_t mode = entry->content.mode;
  /* A file of the baseline's size may only have been touched, which no limit forbids. */
  bool same_size = base->mode && base->size == size;
  self->free_bytes = same_size ? data_size(base) : 0;
  if (!same_size)
    ABX__TRY(abx__check_length(self->limits,
                               self->length + ABX__MIN(size, UINT64_MAX - self->length), self->path,
                               self->error));
  abx__pack_begin(pack, mode, size);
  ABX__TRY(abx__receive_bytes(self->freezer->spec->job, self->guest, size, add_piece, self,
                              self->error));
  ABX__TRY(abx__pack_end(pack, &entry->content, self->error));
  if (mode == ABX__MODE_LINK && (entry->content.size == 0 || entry->content.size >= PATH_MAX))
    return abx__transfer_nonsense(self->error);
  if (!base->mode || base->size != entry->content.size)
    return charge_content(self, &entry->content);

  ABX__TRY(abx__pack_flush(pack, self->error));
  int equal = abx__content_equal(base, &entry->content, self->error);
  if (equal <= 0) return equal < 0 ? equal : charge_content(self, &entry->content);
  abx__pack_drop_last(pack);
  entry->content = *base;
  entry->content.mode = mode;
  return 0;
}

static int take_file(receiver *self, abx__cur body) {
  const abx__store *store = &self->freezer->store;
  const char *path = abx__cur_string(&body);
  abx__file_entry entry = {.path = self->path, .content.mode = abx__mode_of(abx__cur_u32(&body))};
  uint64_t size = abx__cur_u64(&body);
  entry.guest_stamp = abx__cur_u64(&body);
  ABX__TRY(take_path(self, path, &body));
  path = self->path;

  const abx__content *base = &abx__store_find(store, &store->moved, path)->content;
  bool counts = base->mode || abx__freezer_allows(self->freezer, path);
  if (!counts || !entry.content.mode || abx__has_git_part(path)) {
    ABX__TRY(charge(self, size));
    ABX__TRY(
        abx__receive_bytes(self->freezer->spec->job, self->guest, size, NULL, NULL, self->error));
    return note_gone(self);
  }
  if (!base->mode && abx__path_depth(path) > self->limits->depth)
    return abx__fail(self->error, ABX_ELIMIT,
                     "%s is %zu levels deep, and the limit is %llu. The box keeps the work: move "
                     "it there, or raise workspace.limits.depth",
                     ABX__SHOWN(path), abx__path_depth(path),
                     (unsigned long long)self->limits->depth);
  ABX__TRY(stage(self, &entry, size, base));
  abx__table_add(&self->freezer->fresh, &entry, true);
  return 0;
}

static int charge_ref(receiver *self, size_t size) {
  if (++self->refs <= MAX_REFS && (self->ref_bytes += size) <= MAX_REF_BYTES) return 0;
  return abx__fail(self->error, ABX_ELIMIT,
                   "the box has more than %d repositories and refs, or %s of their names", MAX_REFS,
                   ABX__SIZE_TEXT(MAX_REF_BYTES));
}

static int take_repository(receiver *self, abx__cur body) {
  ABX__TRY(charge_ref(self, body.left));
  const char *folder = abx__cur_string(&body);
  if (!abx__cur_done(&body) ||
      (*folder && (!abx__is_plain_path(folder) || abx__has_git_part(folder))))
    return abx__transfer_nonsense(self->error);
  json_decref(self->repository);
  if (!(self->repository = abx__json_text(folder))) return abx__fail_memory(self->error);
  size_t i;
  json_t *copied;
  json_array_foreach(json_object_get(self->freezer->store.facts, "repositories"), i, copied) {
    if (json_equal(json_object_get(copied, "path"), self->repository)) return 0;
  }
  return json_array_append(list_of(self, "new_repositories"), self->repository)
             ? abx__fail_memory(self->error)
             : 0;
}

static int take_ref(receiver *self, abx__cur body) {
  ABX__TRY(charge_ref(self, body.left + json_string_length(self->repository)));
  const char *name = abx__cur_string(&body), *id = abx__cur_string(&body);
  if (!abx__cur_done(&body) || !self->repository) return abx__transfer_nonsense(self->error);
  json_t *ref = json_pack("{sOsoso}", "repository", self->repository, "ref", abx__json_text(name),
                          "id", abx__json_text(id));
  return json_array_append_new(list_of(self, "refs"), ref) ? abx__fail_memory(self->error) : 0;
}

static bool is_object_id(const char *id) {
  size_t len = strspn(id, "0123456789abcdef");
  return !id[len] && (len == 40 || len == 64);
}

static int take_commit(receiver *self, abx__cur body, bool is_packed) {
  ABX__TRY(charge_ref(self, body.left));
  const char *id = abx__cur_string(&body), *subject = abx__cur_string(&body);
  json_t *parents = json_array();
  int failed = 0;
  for (size_t i = 0; i < ABX__MAX_LISTED_PARENTS && body.left && !body.bad; i++) {
    const char *parent = abx__cur_string(&body);
    if (is_object_id(parent)) failed |= json_array_append_new(parents, json_string(parent));
  }
  json_t *commit = json_pack("{so so}", "subject", abx__json_text(subject), "parents", parents);
  if (is_packed) failed |= json_object_set_new(commit, "packed", json_true());
  if (abx__cur_done(&body) && is_object_id(id))
    failed |= json_object_set(list_of(self, "commits"), id, commit);
  json_decref(commit);
  if (!abx__cur_done(&body)) return abx__transfer_nonsense(self->error);
  return failed ? abx__fail_memory(self->error) : 0;
}

static int take_all(receiver *self) {
  abx__cur body;
  int kind = abx__transfer_receive(self->guest, &body, self->error);
  if (kind != ABX__FILES_SUMMARY) return kind < 0 ? kind : abx__transfer_nonsense(self->error);
  ABX__TRY(take_summary(self, body));
  while ((kind = abx__transfer_receive(self->guest, &body, self->error)) > ABX__FILES_END) {
    if (kind == ABX__FILES_FILE) {
      ABX__TRY(take_file(self, body));
    } else if (kind == ABX__FILES_GONE) {
      const char *path = abx__cur_string(&body);
      ABX__TRY(take_path(self, path, &body));
      ABX__TRY(note_gone(self));
    } else if (kind == ABX__FILES_TRACKED) {
      ABX__TRY(take_tracked(self, body));
    } else if (kind == ABX__FILES_LEFTOVER) {
      ABX__TRY(take_leftover(self, body));
    } else if (kind == ABX__FILES_COMMIT || kind == ABX__FILES_PACKED_COMMIT) {
      ABX__TRY(take_commit(self, body, kind == ABX__FILES_PACKED_COMMIT));
    } else if (kind == ABX__FILES_REPOSITORY) {
      ABX__TRY(take_repository(self, body));
    } else {
      ABX__TRY(kind == ABX__FILES_REF ? take_ref(self, body) : abx__transfer_nonsense(self->error));
    }
  }
  return kind;
}

int abx__freezer_receive(abx__freezer *freezer) {
  receiver self = {.freezer = freezer,
                   .guest = freezer->spec->guest,
                   .limits = &freezer->spec->limits,
                   .error = freezer->error};
  ABX__TRY(ask(freezer, self.guest));
  int rc = take_all(&self);
  json_decref(self.repository);
  if (rc == 0) rc = abx__pack_flush(freezer->pack, self.error);
  return rc < 0 ? rc : abx__table_check(&freezer->fresh, self.error);
}
