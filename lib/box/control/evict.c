/* Forcibly removes a box whose holder does not answer.
 *
 * The holder reaches the box's files only through its link (box/record.h). Once that is gone,
 * nothing that it does on waking can touch a later box of the same name. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "box/control/control.h"
#include "box/record.h"
#include "core/text.h"
#include "loop/lock_wait.h"
#include "os/lock_holders.h"

enum { MAX_HOLDERS = 64, PATIENCE_MS = 5000, EXIT_WAIT_MS = 5000 };

bool abx__may_evict(const abx_op *op, int holder, uint64_t waited_ms) {
  return strcmp(((const abx__method *)op->method)->name, "remove") == 0 && !op->cancelled &&
         abx__json_bool(op->options, "force") && !abx__json_bool(op->options, "recoverable") &&
         !abx__json_bool(op->options, "dry_run") &&
         (waited_ms >= PATIENCE_MS ||
          (waited_ms >= ABX__WAIT_NOTICE_MS && abx__is_suspended(holder)));
}

static bool has(const abx__holder *holder, bool flock, bool range_lock) {
  return holder->has_flock == flock && holder->has_range_lock == range_lock;
}

static void end_process(const abx__holder *holder) {
  if (abx__os_process_signal(&holder->process, SIGKILL) == 0)
    poll(&(struct pollfd){.fd = holder->process.handle, .events = POLLIN}, 1, EXIT_WAIT_MS);
}

static void note_in_log(const abx_ctx *ctx, const json_t *record) {
  char path[PATH_MAX];
  abx__audit *audit;
  if (!record || abx__record_log(ctx, record, path, NULL) < 0 ||
      abx__audit_open(path, NULL, abx__json_string(record, "name"), NULL, NULL, &audit, NULL) < 0)
    return;
  abx__audit_write(audit, "box", json_pack("{ss sb}", "event", "remove", "recoverable", false));
  abx__audit_close(audit);
}

static int take_away(const abx_box *box, const char *folder, abx__error *error) {
  uint8_t bytes[ABX__ID_DIGITS / 2];
  char id[ABX__ID_DIGITS + 1];
  json_t *record;
  ABX__TRY(abx__random(bytes, sizeof bytes, error)); /* its record may be damaged */
  abx__hex(id, bytes, sizeof bytes);
  abx__record_load(folder, &record, NULL);
  abx__record_unlink_all(box->ctx, box->name);
  int rc = abx__removed_add(box->ctx, folder, id, ABX__WORTH_NOTHING, error);
  if (rc == 0) note_in_log(box->ctx, record);
  json_decref(record);
  return rc;
}

/* The VMM locks ranges of the box's disks and does not have the box's own lock. An owner is ended
 * only if it has said, by a range of that lock's file, that it exists for this box alone. */
static int evict(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  char folder[PATH_MAX], lock[PATH_MAX];
  abx__holder users[MAX_HOLDERS], owners[MAX_HOLDERS];
  ABX__TRY(abx__record_folder(op->ctx, op->box->name, folder, error));
  ABX__TRY(abx__path(lock, error, "%s/lock", folder));
  size_t user_count = abx__find_holders(folder, users, MAX_HOLDERS);
  size_t owner_count = abx__find_holders(lock, owners, MAX_HOLDERS);
  int rc = take_away(op->box, folder, error);
  for (size_t i = 0; i < owner_count; i++) {
    if (rc == 0 && has(&owners[i], true, true)) end_process(&owners[i]);
    close(owners[i].process.handle);
  }
  for (size_t i = 0; i < user_count; i++) {
    if (rc == 0 && has(&users[i], false, true)) end_process(&users[i]);
    close(users[i].process.handle);
  }
  abx__sweep_removed(op->ctx, op->box->wiring, job, false);
  return rc;
}

static void on_evicted(abx_op *op, json_t *result, const abx__error *error) {
  json_decref(result);
  if (!error) abx__box_note_evicted(op->box);
  abx__op_conclude(op, error);
}

void abx__evict(abx_op *op) {
  abx__op_handle(op, NULL, NULL);
  abx__op_run_job(op, evict, on_evicted);
}
