/* Implements the option `sync`, which repeats an export and a refresh for as long as the box runs.
 * The pause between rounds follows their cost, so a large idle workspace is looked at less
 * often. */
#include <stdio.h>
#include <stdlib.h>

#include "box/changes/export_part.h"
#include "core/text.h"

enum {
  BUSY_PAUSE_MS = 250,
  IDLE_PAUSE_MS = 1000,
  LONGEST_PAUSE_MS = 10000,
  IDLE_PAUSE_PER_COST = 25, /* an idle box spends 4% of its time looking */
  BUSY_FOR_MS = 5000,       /* after a change, expect more */
  DELETIONS_ADD_UP_MS = 60000,
  AUDIT_AGAIN_MS = 15 * 60000,
  MAX_AUDITED = 100000,
  MAX_TOLD = 1000,
  NOTICES_PER_ROUND = 5,
};

typedef struct abx__sync {
  abx_box *box;
  abx__timer *timer;
  bool ending;
  bool took;    /* an export has applied something; it is reset as the box stops */
  size_t calls; /* running; the last to end frees a detached one */
  char settled[ABX__SET_ID_SIZE]; /* a set of which nothing more can be taken */
  json_t *told;                   /* what the user has heard of, so that it is said once */
  json_t *notes;                  /* on repositories, from the last refresh */
  json_t *audited; /* the last change of each path in the audit log, since `audited_from` */
  uint64_t audited_from, round_start, last_change, last_deletion;
  json_int_t deleted;
} abx__sync;

typedef struct call {
  abx__sync *sync;
  abx_op *op;
  void (*learn)(abx__sync *sync, json_t *result);
  void (*then)(void *user);
  void *user;
} call;

static uint64_t now(const abx__sync *sync) { return uv_now(sync->box->ctx->loop); }

static bool is_news(abx__sync *sync, const char *what) {
  char key[ABX__HASH_HEX_SIZE];
  abx__hash_hex(what, strlen(what), key);
  return !json_object_get(sync->told, key) && json_object_size(sync->told) < MAX_TOLD &&
         json_object_set_new(sync->told, key, json_true()) == 0;
}

static void tell_held(abx__sync *sync, json_t *held) {
  size_t count = json_array_size(held);
  for (size_t i = 0; i < ABX__MIN(count, (size_t)NOTICES_PER_ROUND); i++) {
    const json_t *file = json_array_get(held, i);
    abx__box_notice(sync->box, "sync", "sync holds back %s: %s   see: agentbox review %s",
                    ABX__SHOWN(abx__json_string(file, "path")),
                    ABX__SHOWN(abx__json_string(file, "reason")), sync->box->name);
  }
  if (count > NOTICES_PER_ROUND)
    abx__box_notice(sync->box, "sync", "sync holds back %zu more files", count - NOTICES_PER_ROUND);
}

/* Takes `held`. A file that is modified at every round would fill the log, so repeats wait. */
static void audit(abx__sync *sync, json_t *result, json_t *held) {
  if (!sync->audited || now(sync) - sync->audited_from > AUDIT_AGAIN_MS ||
      json_object_size(sync->audited) > MAX_AUDITED) {
    json_decref(sync->audited);
    sync->audited = json_object();
    sync->audited_from = now(sync);
  }
  json_t *applied = json_object_get(result, "applied"), *news = json_array();
  for (size_t i = 0; i < json_array_size(applied); i++) {
    json_t *file = json_array_get(applied, i), *change = json_object_get(file, "change");
    const char *path = abx__json_string(file, "path");
    char key[ABX__HASH_HEX_SIZE];
    abx__hash_hex(path, strlen(path), key);
    if (json_equal(json_object_get(sync->audited, key), change)) continue;
    json_object_set(sync->audited, key, change);
    json_array_append(news, file);
  }
  json_t *record = json_copy(result);
  bool failed = json_object_set_new(record, "applied", news) < 0;
  if (json_object_set_new(record, "held", held) == 0 && !failed)
    abx__report_audit(sync->box, record);
  json_decref(record);
}

static void learn_from_export(abx__sync *sync, json_t *result) {
  json_t *applied = json_object_get(result, "applied"), *held = json_object_get(result, "held");
  json_t *news = json_array();
  for (size_t i = 0; i < json_array_size(held); i++) {
    json_t *file = json_array_get(held, i);
    /* A stale file only lost a race with another round, and the next one brings it. */
    bool stale = !strcmp(abx__json_string(file, "why"), "stale");
    if (!stale && is_news(sync, abx__json_string(file, "path"))) json_array_append(news, file);
  }
  tell_held(sync, news);
  audit(sync, result, news);

  for (size_t i = 0; i < json_array_size(applied); i++) {
    sync->last_change = now(sync);
    sync->took = true;
    if (strcmp(abx__json_string(json_array_get(applied, i), "change"), "deleted") != 0) continue;
    sync->deleted++;
    sync->last_deletion = now(sync);
  }
  snprintf(sync->settled, sizeof sync->settled, "%s",
           json_array_size(applied) ? "" : abx__json_string(result, "set"));
}

/* A pause is told each time that it starts, and after it there may be more to bring out. */
static void tell_notes(abx__sync *sync, const json_t *repositories) {
  json_t *notes = json_array();
  for (size_t i = 0; i < json_array_size(repositories); i++) {
    json_t *note = json_object_get(json_array_get(repositories, i), "note");
    if (note && !abx__json_contains(sync->notes, note))
      abx__box_notice(sync->box, "sync", "%s", json_string_value(note));
    if (note) json_array_append(notes, note);
  }
  if (json_array_size(repositories) || json_array_size(sync->notes)) sync->settled[0] = 0;
  json_decref(sync->notes);
  sync->notes = notes;
}

static void learn_from_refresh(abx__sync *sync, json_t *result) {
  tell_notes(sync, json_object_get(result, "repositories"));
  if (json_array_size(json_object_get(result, "sent")) == 0) return;
  sync->last_change = now(sync);
  sync->settled[0] = 0;
}

static void release(abx__sync *sync) {
  if (sync->calls > 0 || sync->box->exports->sync == sync) return;
  abx_box *box = sync->box;
  json_decref(sync->told);
  json_decref(sync->notes);
  json_decref(sync->audited);
  free(sync);
  abx__box_release(box);
}

static void on_event(const abx_event *event, void *user) {
  call *running = user;
  abx__sync *sync = running->sync;
  const char *text = abx__json_string(abx__json_of(event->value), "text");
  if (event->kind == ABX_EVENT_NOTICE && text && is_news(sync, text))
    abx__box_notice(sync->box, "sync", "%s", text);
  if (event->kind != ABX_EVENT_DONE) return;

  const char *error = abx_op_status(running->op) < 0 ? abx_op_error(running->op) : NULL;
  if (!error)
    running->learn(sync, abx__json_of(abx_op_result(running->op)));
  else if (!sync->ending && is_news(sync, error))
    abx__box_notice(sync->box, "sync", "sync failed and will try again: %s", error);
  abx_op_free(running->op);
  running->then(running->user);
  free(running);
  sync->calls--;
  release(sync);
}

/* Takes `options`. Calls `then` whatever happens. */
static void start_call(call plan, const char *method, json_t *options) {
  call *running = options ? malloc(sizeof *running) : NULL;
  if (running) *running = plan;
  if (!running) json_decref(options);
  if (!running || abx__box_call(plan.sync->box, method, options, &running->op) < 0) {
    free(running);
    plan.then(plan.user);
    return;
  }
  plan.sync->calls++;
  abx_op_listen(running->op, on_event, running);
}

static void bring_out(abx__sync *sync, void (*then)(void *user), void *user) {
  if (now(sync) - sync->last_deletion > DELETIONS_ADD_UP_MS) sync->deleted = 0;
  start_call((call){.sync = sync, .learn = learn_from_export, .then = then, .user = user},
             "sync_out", json_pack("{ss sI}", "unless", sync->settled, "deleted", sync->deleted));
}

static void end_round(void *user) {
  abx__sync *sync = user;
  if (sync->ending) return;
  uint64_t cost = now(sync) - sync->round_start;
  bool busy = now(sync) - sync->last_change < BUSY_FOR_MS;
  uint64_t shortest = busy ? BUSY_PAUSE_MS : IDLE_PAUSE_MS;
  uint64_t pause = ABX__MIN(busy ? cost : cost * IDLE_PAUSE_PER_COST, (uint64_t)LONGEST_PAUSE_MS);
  abx__timer_start(sync->timer, pause < shortest ? shortest : pause);
}

static void send_in(void *user) {
  abx__sync *sync = user;
  if (sync->ending) return;
  start_call((call){.sync = sync, .learn = learn_from_refresh, .then = end_round, .user = sync},
             "refresh", json_object());
}

static void start_round(void *user) {
  abx__sync *sync = user;
  sync->round_start = now(sync);
  if (sync->box->state == ABX__BOX_RUNNING && !abx__box_is_inhibited(sync->box, ABX__INHIBIT_CALLS))
    bring_out(sync, send_in, sync);
  else
    end_round(sync);
}

void abx__sync_flush(abx_box *box, void (*then)(void *user), void *user) {
  abx__sync *sync = box->exports ? box->exports->sync : NULL;
  if (sync)
    bring_out(sync, then, user);
  else
    then(user);
}

void abx__sync_attach(abx_box *box) {
  if (!box->options.sync) {
    abx__box_step_done(box, NULL);
    return;
  }
  abx__sync *sync = calloc(1, sizeof *sync);
  json_t *told = json_object();
  abx__timer *timer = sync && told ? abx__timer_new(box->ctx, start_round, sync) : NULL;
  if (!timer) {
    free(sync);
    json_decref(told);
    abx__box_step_done(box, &(abx__error){ABX_ENOMEM, "out of memory"});
    return;
  }
  *sync = (abx__sync){.box = box, .timer = timer, .told = told};
  sync->last_change = now(sync);
  box->exports->sync = sync;
  abx__box_hold(box);
  abx__timer_start(timer, BUSY_PAUSE_MS);
  abx__box_step_done(box, NULL);
}

static void stopped(void *box) { abx__box_step_done(box, NULL); }

/* The latest set keeps both versions of what has just been taken, until another is frozen. */
static void last_round_done(void *user) {
  abx_box *box = user;
  if (box->exports->sync && box->exports->sync->took)
    abx__sync_flush(box, stopped, box);
  else
    stopped(box);
}

void abx__sync_stopping(abx_box *box) {
  abx__sync *sync = box->exports->sync;
  if (sync) {
    sync->ending = true;
    sync->took = false;
    abx__timer_stop(sync->timer);
  }
  abx__sync_flush(box, last_round_done, box);
}

void abx__sync_detach(abx_box *box) {
  abx__sync *sync = box->exports ? box->exports->sync : NULL;
  if (!sync) return;
  sync->ending = true;
  abx__timer_free(sync->timer);
  box->exports->sync = NULL;
  release(sync);
}
