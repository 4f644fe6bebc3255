/* Implements refresh. For each file that differs from the baseline on the host, the guest gets the
 * host's version, or a merge with its own; then the baseline moves to the host's version. A crash
 * between the two leaves the same edit on both sides, which the next refresh recognises. The user's
 * commits go first, since they decide which files may follow. */
#include "workspace/apply/refresh.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "workspace/credentials/credentials.h"
#include "workspace/diff/merge.h"
#include "workspace/file/beneath.h"
#include "workspace/send/send.h"
#include "workspace/sets/checkpoint.h"
#include "workspace/sets/deliver.h"
#include "workspace/sets/pack.h"

typedef struct edit {
  abx__file_entry host; /* its content is a copy in the scratch file */
  abx__content base;
  bool settled, merged; /* the guest has it already; it gets a merge */
  bool held;            /* it is not sent, and the baseline stays */
  const char *conflict;
  abx__delivery delivery; /* otherwise */
} edit;

typedef struct refreshing {
  const abx__freeze_spec *spec;
  abx__scan *scan;
  abx__store store;
  abx__table found; /* each guest_stamp is an index into scan->items */
  abx__table touched;
  abx__buf edits, deliveries;
  int scratch;
  abx__pack pack;
  abx__changeset *set;
  abx__sender *sender;
  abx__error *error;
} refreshing;

static int add_edit(refreshing *self, const abx__file_entry *host, const abx__content *base) {
  if (!self->spec->guest) return abx__fail(self->error, ABX_EAGAIN, "refresh needs the guest");
  if (self->scratch < 0) {
    int fd = abx__scratch_file(self->spec->store, self->error);
    if (fd < 0) return fd;
    ABX__TRY(abx__pack_open(&self->pack, self->scratch = fd, self->error));
  }
  edit added = {.host = *host, .base = *base};
  ABX__TRY(abx__pack_copy(&self->pack, &host->content, &added.host.content, self->error));
  abx__buf_add(&self->edits, &added, sizeof added);
  return self->edits.bad ? abx__fail_memory(self->error) : 0;
}

/* What is sent is the very bytes that were searched. */
static int add_searched_edit(refreshing *self, abx__file_entry host, const abx__content *base) {
  abx__buf text = {0}, known = {0};
  int rc = abx__content_load(&host.content, &text, self->error);
  if (rc == 0) rc = abx__content_head(base, ABX__MAX_SEARCHED_FILE, &known, self->error);
  host.content = abx__content_of_bytes(host.content.mode, text.data, text.len);
  if (rc == 0 && abx__scan_admits(self->scan, host.path, &text, abx__cur_of(known.data, known.len)))
    rc = add_edit(self, &host, base);
  abx__buf_free(&text);
  abx__buf_free(&known);
  return rc;
}

static int look_at_file(refreshing *self, const abx__file_entry *found,
                        const abx__file_entry *base) {
  if (base->content.mode && found->host_stamp && found->host_stamp == base->host_stamp) return 0;
  abx__opened opened = {0};
  int rc = 0;
  if (abx__open_content(self->scan->root_fd, found->path, &opened, NULL) < 0) {
    if (faccessat(self->scan->root_fd, found->path, F_OK, 0) == 0)
      abx__mention(&self->scan->mentions[ABX__UNREADABLE], found->path);
  } else {
    abx__file_entry host = {found->path, opened.content, .host_stamp = found->host_stamp};
    rc = abx__content_same(&host.content, &base->content, self->error);
    bool searches = self->scan->items[found->guest_stamp].needs_search &&
                    host.content.size <= ABX__MAX_SEARCHED_FILE;
    if (rc == 0)
      rc = searches ? add_searched_edit(self, host, &base->content)
                    : add_edit(self, &host, &base->content);
    /* Noting the new stamp of a file that was only touched spares reading it again. */
    host.content = base->content;
    if (rc > 0 && host.host_stamp) abx__table_add(&self->touched, &host, false);
  }
  abx__opened_close(&opened);
  /* A file that is being rewritten just now is sent at the next refresh. */
  return rc > 0 || rc == ABX_ESTALE ? 0 : rc;
}

/* The scan passes over what is left out or unreadable, and that is no deletion. */
static int look_for_missing(refreshing *self, const char *path, const abx__file_entry *base) {
  struct stat status;
  int folder = abx__open_folder(self->scan->root_fd, path, abx__parent_len(path));
  bool exists =
      folder >= 0 && fstatat(folder, abx__last_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0;
  bool gone = exists ? !abx__mode_of(status.st_mode) : errno == ENOENT || errno == ENOTDIR;
  abx__close(&folder);
  if (abx__ignores_judge(&self->scan->rules, path, false) == ABX__EXCLUDED) return 0;
  return gone ? add_edit(self, &(abx__file_entry){.path = path}, &base->content) : 0;
}

static int find_edits(refreshing *self) {
  const abx__scan *scan = self->scan;
  for (const abx__scanned *item = scan->items; item < scan->items + scan->count; item++) {
    abx__file_entry entry = {
        item->path, .host_stamp = abx__settled_stamp_of(&item->status, ABX__HOST_CLOCK_MARGIN_MS)};
    entry.guest_stamp = (uint64_t)(item - scan->items);
    if (!S_ISDIR(item->status.st_mode)) abx__table_add(&self->found, &entry, false);
  }
  abx__table_sort(&self->found);
  ABX__TRY(abx__table_check(&self->found, self->error));

  abx__join join = {.tables = {&self->store.origin, &self->store.moved, &self->found}};
  for (const char *path; (path = abx__join_step(&join));) {
    const abx__file_entry *base = join.found[1]   ? join.found[1]
                                  : join.found[0] ? join.found[0]
                                                  : &(abx__file_entry){0};
    if (abx__job_cancelled(scan->job)) return abx__fail(self->error, ABX_ECANCELED, "cancelled");
    if (join.found[2])
      ABX__TRY(look_at_file(self, join.found[2], base));
    else if (base->content.mode)
      ABX__TRY(look_for_missing(self, path, base));
  }
  return self->scratch < 0 ? 0 : abx__pack_flush(&self->pack, self->error);
}

/* Returns 1 with the merge in `out`, 0 for a conflict, or an error. */
static int merge(refreshing *self, const edit *item, const abx__content *guest, abx__content *out) {
  const abx__content *base = &item->base, *host = &item->host.content;
  if (!base->mode || !host->mode || !guest->mode) return 0;
  bool any_link =
      base->mode == ABX__MODE_LINK || host->mode == ABX__MODE_LINK || guest->mode == ABX__MODE_LINK;
  if (any_link) return 0;
  uint32_t mode = host->mode != base->mode ? host->mode : guest->mode;
  /* Where one side changed only the mode, even a binary file merges. */
  int rc = abx__content_equal(base, host, self->error);
  if (rc != 0) *out = *guest;
  if (rc == 0 && (rc = abx__content_equal(base, guest, self->error)) != 0) *out = *host;
  if (rc == 0) {
    abx__buf text = {0};
    rc = abx__merge(base, host, guest, &text, self->error);
    abx__content merged = abx__content_of_bytes(mode, text.data, text.len);
    int saved = rc > 0 ? abx__pack_copy(&self->pack, &merged, out, self->error) : 0;
    abx__buf_free(&text);
    if (saved < 0) return saved;
  }
  out->mode = mode;
  return rc;
}

static int plan(refreshing *self, edit *item) {
  const abx__change *change = abx__changeset_find(self->set, item->host.path);
  abx__delivery *delivery = &item->delivery;
  *delivery = (abx__delivery){item->host.path, item->base, item->host.content};
  if (change) {
    int rc = abx__content_same(&change->after, &item->host.content, self->error);
    if (rc != 0) {
      item->settled = true;
      return rc < 0 ? rc : 0;
    }
    delivery->expected = change->after;
    if ((rc = merge(self, item, &change->after, &delivery->content)) < 0) return rc;
    if (!(item->merged = rc)) {
      item->conflict = !item->host.content.mode ? "you deleted it, and the box changed it"
                       : !change->after.mode    ? "you changed it, and the box deleted it"
                       : !item->base.mode       ? "both sides added it"
                                                : "both sides changed it";
      abx__send_note_conflict(self->sender, item->host.path);
    }
  }
  return 0;
}

static bool is_sent(const edit *item) { return !item->settled && !item->held && !item->conflict; }

/* A file that waits for a merge in the box is no conflict yet. */
static void hold(refreshing *self, edit *item) {
  abx__send_verdict verdict =
      item->settled ? ABX__SEND_NOW : abx__send_holds(self->sender, item->host.path);
  item->held = verdict != ABX__SEND_NOW;
  if (verdict == ABX__SEND_LATER) item->conflict = NULL;
}

static int checkpoint(refreshing *self, const abx__delivery *deliveries, size_t count) {
  json_t *paths = json_array();
  int rc = paths ? 0 : abx__fail_memory(self->error);
  for (size_t i = 0; rc == 0 && i < count; i++)
    if (deliveries[i].delivered && json_array_append_new(paths, abx__json_text(deliveries[i].path)))
      rc = abx__fail_memory(self->error);
  if (rc == 0 && json_array_size(paths))
    rc = abx__checkpoint_after_delivery(self->spec->store, self->spec->guest, self->set->id, paths,
                                        self->error);
  json_decref(paths);
  return rc;
}

static int deliver(refreshing *self, edit *edits, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (is_sent(&edits[i]))
      abx__buf_add(&self->deliveries, &edits[i].delivery, sizeof edits[i].delivery);
  if (self->deliveries.bad) return abx__fail_memory(self->error);
  abx__delivery *deliveries = (void *)self->deliveries.data;
  size_t sent = self->deliveries.len / sizeof *deliveries;
  ABX__TRY(abx__deliver(self->spec->guest, deliveries, sent, self->error));
  for (size_t i = 0, next = 0; i < count && next < sent; i++)
    if (is_sent(&edits[i])) edits[i].delivery = deliveries[next++];
  return checkpoint(self, deliveries, sent);
}

/* After the baseline has moved. */
static int look_again(refreshing *self) {
  abx__changeset_free(self->set);
  self->set = NULL;
  abx__buf_clear(&self->edits);
  abx__table_free(&self->found);
  abx__table_free(&self->touched);
  abx__store_close(&self->store);
  self->found = self->touched = (abx__table){0};
  self->store = (abx__store){.pack = -1};
  ABX__TRY(abx__store_open(&self->store, self->spec->store, self->error));
  ABX__TRY(find_edits(self));
  return abx__freeze(self->spec, &self->set, self->error);
}

/* The sender starts anew from what that has recorded. */
static int track_merges(refreshing *self) {
  int rc = abx__send_track_merges(self->spec, self->set, self->error);
  if (rc <= 0) return rc;
  abx__send_free(self->sender);
  self->sender = NULL;
  ABX__TRY(look_again(self));
  return abx__send_start(self->spec, self->scan, &self->store, &self->sender, self->error);
}

static int send_edits(refreshing *self) {
  if (!self->spec->guest) return abx__fail(self->error, ABX_EAGAIN, "refresh needs the guest");
  ABX__TRY(abx__freeze(self->spec, &self->set, self->error));
  ABX__TRY(abx__store_set_current(self->spec->store, false, self->error));
  ABX__TRY(track_merges(self));
  int rc = abx__send_commits(self->sender, self->set);
  ABX__TRY(rc > 0 ? look_again(self) : rc);
  edit *edits = (void *)self->edits.data;
  size_t count = self->edits.len / sizeof *edits;
  for (size_t i = 0; i < count; i++) ABX__TRY(plan(self, &edits[i]));
  if (self->scratch >= 0) ABX__TRY(abx__pack_flush(&self->pack, self->error));
  ABX__TRY(abx__send_follow(self->sender, self->set));
  for (size_t i = 0; i < count; i++) hold(self, &edits[i]);
  return deliver(self, edits, count);
}

/* An export may have moved the baseline meanwhile, and its entry is the newer one. */
static int move_baseline(refreshing *self, abx__baseline *baseline, const abx__file_entry *to,
                         const abx__content *from) {
  abx__content now = abx__baseline_get(baseline, to->path);
  if (now.mode != from->mode || now.offset != from->offset) return 0;
  return abx__baseline_set_stamped(baseline, to->path, &to->content, to->host_stamp, self->error);
}

static int record_edit(refreshing *self, abx__baseline *baseline, const edit *item,
                       json_t *result) {
  const char *conflict = item->conflict;
  if (item->held && !conflict) return 0;
  if (is_sent(item) && !item->delivery.delivered) conflict = "the box has something else there";
  if (!conflict) ABX__TRY(move_baseline(self, baseline, &item->host, &item->base));
  if (item->settled) return 0;
  json_t *path = abx__json_text(item->host.path);
  const char *change = !item->host.content.mode ? "deleted"
                       : item->base.mode        ? "modified"
                                                : "added";
  json_t *entry =
      conflict ? json_pack("{so ss}", "path", path, "reason", conflict)
               : json_pack("{so ss sb}", "path", path, "change", change, "merged", item->merged);
  return json_array_append_new(json_object_get(result, conflict ? "conflicts" : "sent"), entry)
             ? abx__fail_memory(self->error)
             : 0;
}

static int record(refreshing *self, json_t *result) {
  const edit *edits = (void *)self->edits.data;
  abx__baseline *baseline;
  ABX__TRY(abx__baseline_open(self->spec->store, &baseline, self->error));
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < self->edits.len / sizeof *edits; i++)
    rc = record_edit(self, baseline, &edits[i], result);
  for (size_t i = 0; rc == 0 && i < self->touched.count; i++)
    rc =
        move_baseline(self, baseline, &self->touched.entries[i], &self->touched.entries[i].content);
  if (rc == 0) rc = abx__baseline_commit(baseline, self->error);
  abx__baseline_close(baseline);
  return rc;
}

static int run(refreshing *self, abx__journal *journal, json_t *result) {
  const char *store = self->spec->store;
  ABX__TRY(abx__store_open(&self->store, store, self->error));
  ABX__TRY(find_edits(self));
  abx__journal_close(journal);
  /* The refs are read after the files, so that the files of a switch of branch never go in. */
  ABX__TRY(abx__send_start(self->spec, self->scan, &self->store, &self->sender, self->error));
  ABX__TRY(abx__ignores_keep_dependencies(&self->scan->rules, &self->store.rules, self->error));
  const abx__buf *old = &self->store.rules.encoded, *now = &self->scan->rules.encoded;
  if (old->len != now->len || (old->len && memcmp(old->data, now->data, old->len) != 0)) {
    /* The latest set went by the old rules, and may lack what the new ones let through. */
    ABX__TRY(abx__store_set_current(store, false, self->error));
    ABX__TRY(abx__store_save_rules(store, &self->scan->rules, self->error));
  }
  if (self->edits.len || abx__send_needs_guest(self->sender)) ABX__TRY(send_edits(self));
  if (self->edits.len || self->touched.count) ABX__TRY(record(self, result));
  return abx__send_finish(self->sender, json_object_get(result, "repositories"));
}

int abx__refresh(const abx__freeze_spec *spec, abx__scan *scan, abx__journal *journal,
                 json_t **result, abx__error *error) {
  refreshing self = {.spec = spec, .scan = scan, .store.pack = -1, .scratch = -1, .error = error};
  json_t *lists = json_pack("{s[] s[] s[]}", "sent", "conflicts", "repositories");
  int rc = lists ? run(&self, journal, lists) : abx__fail_memory(error);
  abx__send_free(self.sender);
  abx__changeset_free(self.set);
  abx__pack_free(&self.pack);
  abx__close(&self.scratch);
  abx__buf_free(&self.edits);
  abx__buf_free(&self.deliveries);
  abx__table_free(&self.found);
  abx__table_free(&self.touched);
  abx__store_close(&self.store);
  if (rc < 0)
    json_decref(lists);
  else
    *result = lists;
  return rc;
}
