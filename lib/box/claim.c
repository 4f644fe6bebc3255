/* Takes a stored box into this process: it settles the name, takes the lock and reads the
 * record. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/control/control.h"
#include "box/life.h"
#include "core/shortage.h"
#include "core/text.h"
#include "loop/lock_wait.h"
#include "os/lock_holders.h"
#include "os/range_lock.h"

enum { RETRY_MS = 20, PATIENCE_MS = 60000, MAX_NUMBER = 100000 };

static int no_such_box(const abx_box *box, abx__error *error) {
  return abx__fail(error, ABX_ENOENT, "there is no box called '%s'; 'agentbox ls' lists them",
                   box->name);
}

static void say_who_holds(abx_box *box, const char *folder) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/lock", folder) == 0) box->life->holder = abx__lock_holder(path);
  abx__box_notice(box, "waiting", "waiting for the box '%s', which is held by %s", box->name,
                  ABX__PROCESS_TEXT(box->life->holder));
}

static int try_later(abx_box *box, const char *folder, abx__error *error) {
  abx__life *life = box->life;
  bool has_waited = life->phase == ABX__PHASE_WAITING;
  uint64_t now = uv_hrtime() / 1000000, before = has_waited ? life->waited_ms : 0;
  if (!has_waited) life->waits_since = now;
  life->waited_ms = now - life->waits_since;
  if (before < ABX__WAIT_NOTICE_MS && life->waited_ms >= ABX__WAIT_NOTICE_MS)
    say_who_holds(box, folder);
  bool retries = life->waited_ms < PATIENCE_MS;
  if (retries) abx__timer_start(life->claim_timer, RETRY_MS);
  return abx__fail(error, retries ? ABX_EAGAIN : ABX_EBUSY,
                   "another command is using the box '%s'; let it finish first", box->name);
}

/* Takes `lock` and `record`. */
static int adopt(abx_box *box, const char *folder, int lock, json_t *record, abx__error *error) {
  abx__life *life = box->life;
  const char *project = abx__json_string(record, "folder");
  life->lock = lock;
  box->record = record;
  snprintf(box->id, sizeof box->id, "%s", abx__json_string(record, "id"));
  /* A full disk may refuse the link, and the box must open all the same. */
  char link[PATH_MAX];
  life->linked = abx__record_link(box->ctx, box->name, link) == 0;
  box->folder = strdup(life->linked ? link : folder);
  if (box->origin != ABX__OPENED)
    abx__record_mark(folder, ABX__DISPOSABLE_FILE, box->fresh && !box->keep);
  if (box->options.dedicated) /* see evict.c */
    abx__range_lock(lock, ABX__SHARED_LOCK, (abx__byte_range){0});
  box->project = project ? strdup(project) : NULL;
  ABX__TRY(abx__settings_read(&box->settings, json_object_get(record, "settings"), error));
  return box->folder && (box->project || !project) ? 0 : abx__fail_memory(error);
}

static int make_record(const abx_box *box, json_t **out, abx__error *error) {
  uint8_t bytes[8];
  char id[2 * sizeof bytes + 1];
  ABX__TRY(abx__random(bytes, sizeof bytes, error));
  abx__hex(id, bytes, sizeof bytes);
  *out = json_pack("{ss ss sI}", "id", id, "name", box->name, "created", (json_int_t)time(NULL));
  return *out ? 0 : abx__fail_memory(error);
}

static int new_record(const abx_box *box, const char *folder, json_t **out, abx__error *error) {
  char removed[PATH_MAX];
  /* Made now, since a box must be removable when the disk is full. */
  ABX__TRY(abx__path(removed, error, "%s/removed", box->ctx->folders.data));
  ABX__TRY(abx__make_folders(removed, 0700, error));
  ABX__TRY(make_record(box, out, error));
  return abx__record_save(folder, *out, false, error);
}

/* A box whose record cannot be read is good only for a forced removal. Takes `lock`. */
static int adopt_damaged(abx_box *box, const char *folder, int lock, abx__error *error) {
  abx__life *life = box->life;
  json_t *record = NULL;
  abx__fail(&life->broken, error->code, "%s; 'agentbox rm --force %s' deletes the box", error->text,
            box->name);
  life->previous =
      json_pack("{ss so}", "ended", "failed", "error", abx__json_text(life->broken.text));
  int rc = make_record(box, &record, error);
  if (rc == 0 && json_object_update_new(
                     record, json_pack("{sb s{s{}}}", "used", true, "settings", "workspace")) < 0)
    rc = abx__fail_memory(error);
  if (rc < 0) {
    json_decref(record);
    close(lock);
    return rc;
  }
  return adopt(box, folder, lock, record, error);
}

/* Whether there is something to make a new box from. */
static bool can_create(const abx_box *box) { return box->config || box->origin == ABX__FORKED; }

/* Whether the box that `record` describes, if any, may be started as the caller asked. */
static int check_resume(const abx_box *box, const json_t *record, abx__error *error) {
  if (!abx__json_bool(record, "used")) return can_create(box) ? 0 : no_such_box(box, error);
  if (box->options.new || !box->options.name)
    return abx__fail(error, ABX_EEXIST, "a box called '%s' exists already", box->name);
  return 0;
}

/* Under its lock. With no record it is no box, but it would keep its name from an unnamed one. */
static void remove_if_unrecorded(const char *folder) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/box.json", folder) < 0 || access(path, F_OK) == 0 ||
      errno != ENOENT)
    return;
  if (abx__path(path, NULL, "%s/lock", folder) == 0 && unlink(path) == 0) rmdir(folder);
}

static int claim_folder(abx_box *box, const char *folder, abx__error *error) {
  int lock = abx__record_lock(folder, error);
  if (lock < 0) return lock;
  json_t *record;
  int rc = abx__record_load(folder, &record, error);
  if (rc == 0 || rc == ABX_ENOENT) rc = check_resume(box, record, error);
  if (rc == 0 && record && !abx__json_bool(record, "used")) {
    /* Its first start died before any VM ran, so it holds nothing. */
    rc = abx__removed_add(box->ctx, folder, abx__json_string(record, "id"), ABX__WORTH_NOTHING,
                          error);
    if (rc == 0) rc = abx__fail(error, ABX_ESTALE, "the box has been removed");
  }
  box->fresh = !record;
  if (rc == 0 && !record) rc = new_record(box, folder, &record, error);
  if (rc == 0) return adopt(box, folder, lock, record, error);
  if (box->fresh) remove_if_unrecorded(folder);
  json_decref(record);
  close(lock);
  return rc;
}

static int claim_named(abx_box *box, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__record_folder(box->ctx, box->name, folder, error));
  bool creates = can_create(box);
  if (creates) ABX__TRY(abx__make_folders(folder, 0700, error));
  int rc = claim_folder(box, folder, error);
  if (rc == ABX_ENOENT && !creates) return no_such_box(box, error);
  if (rc != ABX_EBUSY && rc != ABX_ENOENT && rc != ABX_ESTALE) return rc;
  int owner = abx__record_connect(folder);
  if (owner < 0) return try_later(box, folder, error);
  close(owner);
  return abx__fail(error, ABX_EBUSY, "the box '%s' is running already", box->name);
}

static int claim_unnamed(abx_box *box, const char *hint, abx__error *error) {
  char stem[ABX__MAX_NAME + 1], folder[PATH_MAX];
  abx__name_from_hint(hint ? hint : "", stem);
  ABX__TRY(abx__path(folder, error, "%s/boxes", box->ctx->folders.data));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  for (int number = 1; number < MAX_NUMBER; number++) {
    abx__name_with_number(stem, number, box->name);
    ABX__TRY(abx__record_folder(box->ctx, box->name, folder, error));
    int rc = mkdir(folder, 0700) == 0
                 ? claim_folder(box, folder, error)
                 : abx__fail_errno(error, "cannot make the folder %s", ABX__SHOWN(folder));
    if (rc != ABX_EEXIST && rc != ABX_EBUSY && rc != ABX_ESTALE) return rc;
  }
  return abx__fail(error, ABX_ELIMIT, "too many boxes are called '%s'; remove some", stem);
}

static int claim_to_open(abx_box *box, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(abx__record_folder(box->ctx, box->name, folder, error));
  int lock = abx__record_lock(folder, error);
  if (lock == ABX_EBUSY) {
    int owner = abx__record_connect(folder);
    if (owner < 0) return try_later(box, folder, error);
    return abx__remote_open(box, owner, error);
  }
  json_t *record = NULL, *info = NULL;
  int rc = lock < 0 ? lock : abx__record_load(folder, &record, error);
  if (lock >= 0 && rc < 0 && rc != ABX_ENOENT && !abx__is_shortage(rc))
    return adopt_damaged(box, folder, lock, error);
  if (rc == 0) rc = abx__record_describe(box->ctx, folder, true, &info, error);
  if (rc < 0) {
    json_decref(record);
    if (lock >= 0) close(lock);
    return rc == ABX_ENOENT ? no_such_box(box, error) : rc;
  }
  box->life->previous = json_pack("{sO* sO*}", "ended", json_object_get(info, "ended"), "error",
                                  json_object_get(info, "error"));
  json_decref(info);
  return adopt(box, folder, lock, record, error);
}

int abx__claim_try(abx_box *box, abx__error *error) {
  const char *name = box->options.name;
  if (!name) return claim_unnamed(box, box->options.name_hint, error);
  snprintf(box->name, sizeof box->name, "%s", name);
  return box->origin == ABX__OPENED ? claim_to_open(box, error) : claim_named(box, error);
}

abx__trigger abx__claim_outcome(abx_box *box, int rc, const abx__error *error) {
  if (rc == ABX_EAGAIN) return ABX__ON_LOCKED;
  if (rc < 0) return abx__life_break(box, error);
  return box->remote ? ABX__ON_REMOTE : ABX__ON_DONE;
}

bool abx__claim_is_lost(abx_box *box) {
  if (box->removed || !box->folder) return false;
  box->removed = abx__record_is_gone(box->folder, box->life->lock);
  return box->removed;
}

int abx__claim_retire(abx_box *box, abx__worth worth, abx__error *error) {
  char folder[PATH_MAX];
  abx__life *life = box->life;
  if (box->removed || abx__claim_is_lost(box)) return 0;
  ABX__TRY(abx__record_folder(box->ctx, box->name, folder, error));
  ABX__TRY(abx__removed_add(box->ctx, folder, box->id, worth, error));
  if (life->linked && box->folder) unlink(box->folder);
  box->removed = true;
  return 0;
}

void abx__claim_release(abx_box *box) {
  if (box->life->linked && box->folder) abx__remove_tree(box->folder, NULL);
  abx__close(&box->life->lock);
}

int abx__claim_commit(abx_box *box, abx__error *error) {
  json_t *record = json_pack("{ss ss sO* sb so* sO sO}", "id", box->id, "name", box->name,
                             "created", json_object_get(box->record, "created"), "used", true,
                             "folder", box->project ? abx__json_text(box->project) : NULL, "config",
                             box->config, "settings", box->settings.document);
  json_t *source = json_object_get(box->record, "forked_from");
  if (source) json_object_set(record, "forked_from", source);
  bool matters = !box->fresh || box->settings.workspace.path || box->options.name;
  int rc = abx__record_save(box->folder, record, matters, error);
  json_decref(record);
  return rc;
}
