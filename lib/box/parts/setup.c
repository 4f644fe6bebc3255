/* Runs the set-up phase, whose commands run once in a new box before it counts as ready.
 *
 * They get a VM of their own, on the box's disks and under the policy of policy/load/setup.c. That
 * VM is then killed, which no process or connection survives, and its placeholders are forgotten.
 * The box proper is the next VM. A box that has run anything else is never set up again, since what
 * an agent left in it would get the set-up's secrets.
 *
 * For the cache, the guest itself copies what is new in the workspace onto the system disk, and
 * back again in the next VM. So a result is one disk, which the host only ever copies. It also
 * lists what the set-up read in the workspace. A box that starts from it checks that before it runs
 * anything, and if the list no longer holds, drops the disk and is set up after all. */
#include "box/parts/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/changes/workspace.h"
#include "box/exec/process.h"
#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/parts/proxy.h"
#include "core/fs.h"
#include "core/text.h"
#include "os/sparse.h"
#include "policy/load/load.h"
#include "wire/setup.h"

enum { LIMIT_IN_HANGS = 10, TAIL_SIZE = 4096, TAIL_LINES = 20 };

#define STASH ABX__SETUP_STASH
static const char pack_script[] = "set -e; while IFS= read -r path; do mkdir -p " STASH
                                  "/files/\"${path%/*}\"; "
                                  "cp -a \"$path\" " STASH "/files/\"$path\"; done <" STASH
                                  "/outputs; "
                                  "mv " STASH "/outputs " STASH "/packed";
/* A folder that is in the way, and cannot be removed, is one of the box's mounts. */
static const char unpack_script[] =
    "set -e; if [ -f " STASH
    "/packed ]; then while IFS= read -r path; do "
    "if [ -d \"$path\" ]; then rmdir \"$path\" 2>/dev/null || continue; fi; rm -f \"$path\"; "
    "[ ! -d \"${path%/*}\" ] || cp -a " STASH
    "/files/\"$path\" \"$path\"; "
    "done <" STASH "/packed; fi; rm -rf " STASH;

typedef enum stage { FINISHED, WANTED, RESTORED, RAN } stage;

typedef struct abx__setup_state {
  stage stage;
  const abx__setup_settings *spec; /* of the box's own policy */
  abx__policy *own_policy;         /* the box's own, while the set-up's stands in its place */
  char marker[PATH_MAX];           /* exists from the first step to the last */
  char entry[PATH_MAX];            /* in the cache; empty if the result is not to be kept */
  bool entry_is_stale;
  size_t next; /* of setup.run */
  abx_op *op;  /* the command that is running */
  void (*then)(abx_box *box, int64_t status);
  abx__buf tail; /* of its output */
} setup_state;

static int open_part(abx_box *box, abx__error *error) {
  if (box->origin == ABX__OPENED) return 0;
  setup_state *part = box->setup = calloc(1, sizeof *part);
  char layer[PATH_MAX];
  if (!part) return abx__fail_memory(error);
  ABX__TRY(abx__path(part->marker, error, "%s/setting-up", box->folder));
  ABX__TRY(abx__path(layer, error, "%s/" ABX__LAYER_FILE, box->folder));
  if (access(part->marker, F_OK) == 0)
    return abx__fail(error, ABX_EBUSY,
                     "the setup of the box '%s' was cut short; remove it with 'agentbox rm --force "
                     "%s', and run it again",
                     box->name, box->name);
  part->spec = &abx__policy_settings(box->policy)->setup;
  bool is_new = box->fresh && access(layer, F_OK) != 0;
  if (abx__policy_of_setup(box->policy) && is_new) part->stage = WANTED;
  return 0;
}

static void use_policy(abx_box *box, abx__policy *policy) {
  box->policy = policy;
  abx__settings_copy(&box->settings, abx__policy_settings(policy));
}

static void before_vm(abx_box *box) {
  setup_state *part = box->setup;
  if (part->stage != WANTED) return;
  box->purpose = ABX__FOR_SETUP;
  part->own_policy = box->policy;
  use_policy(box, abx__policy_of_setup(box->policy));
}

static void after_vm(abx_box *box) {
  if (box->purpose != ABX__FOR_SETUP) return;
  box->purpose = ABX__FOR_RUN;
  use_policy(box, box->setup->own_policy);
  abx__box_forget_credentials(box);
  if (box->setup->next)
    abx__audit_write(box->audit, "box", json_pack("{ss}", "event", "setup_end"));
}

static int find_entry(const abx_box *box, const abx__policy *policy, char out[PATH_MAX],
                      abx__error *error) {
  /* A stranger's code must neither read what other boxes left, nor leave them anything. */
  *out = '\0';
  if (abx__policy_settings(box->setup->own_policy)->untrusted) return 0;
  /* The cache cannot tell when borrowed dependencies have changed. */
  const abx__workspace_settings *workspace = &abx__policy_settings(policy)->workspace;
  if (workspace->path && workspace->lends_dependencies) return 0;
  return abx__setup_cache_find(box, box->setup->spec, abx__policy_settings(policy), out, error);
}

static int restore(abx_box *box, const char *disk, abx__error *error) {
  setup_state *part = box->setup;
  char draft[PATH_MAX];
  ABX__TRY(abx__write_file(part->marker, "", 0, false, error));
  ABX__TRY(find_entry(box, box->policy, part->entry, error));
  ABX__TRY(abx__path(draft, error, "%s.cached", disk));
  if (part->entry_is_stale || !abx__setup_cache_has(part->entry)) return 0;
  if (abx__copy_sparse(part->entry, draft, &(abx__error){0}) < 0 || rename(draft, disk) < 0) {
    unlink(draft);
    return 0;
  }
  part->stage = RESTORED;
  abx__box_start_over(box);
  return 0;
}

/* A lockfile that was edited meanwhile may not be the one that was copied in. */
static void remember(abx_box *box, abx__job *job, const char *disk) {
  char entry[PATH_MAX];
  abx__error error;
  int rc = find_entry(box, abx__policy_of_setup(box->policy), entry, &error);
  if (rc >= 0 && strcmp(entry, box->setup->entry) == 0)
    rc = abx__setup_cache_save(entry, disk, box->id, &error);
  if (rc < 0) abx__job_notice(job, "setup", "setup: the result is not cached: %s", error.text);
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  const setup_state *part = box->setup;
  if (part->stage == FINISHED) return 0;
  int layer = abx__box_layer_disk(box, error);
  if (layer < 0) return layer;
  if (box->purpose == ABX__FOR_SETUP) return restore(box, box->plan.disks[layer].path, error);
  if (part->stage == RAN && *part->entry) remember(box, job, box->plan.disks[layer].path);
  return 0;
}

/* ---- Steps in the guest ---- */

static void on_command_event(const abx_event *event, void *user) {
  abx_box *box = user;
  setup_state *part = box->setup;
  if (event->kind == ABX_EVENT_STDOUT || event->kind == ABX_EVENT_STDERR) {
    abx__buf_add(&part->tail, event->data, event->len);
    if (part->tail.len > TAIL_SIZE) abx__buf_consume(&part->tail, part->tail.len - TAIL_SIZE);
  }
  if (event->kind != ABX_EVENT_DONE) return;
  abx__error error;
  int rc = abx__fail(&error, abx_op_status(part->op), "setup: %s", abx_op_error(part->op));
  int64_t status = abx__json_int(abx__json_of(event->value), "status", -1);
  abx_op_free(part->op);
  part->op = NULL;
  if (rc < 0 || !box->link)
    abx__box_step_done(box, rc < 0 ? &error : NULL);
  else
    part->then(box, status);
}

static void run_script(abx_box *box, const char *script, const char *user,
                       void (*then)(abx_box *box, int64_t status)) {
  setup_state *part = box->setup;
  json_int_t timeout = part->spec->timeout_ms;
  json_t *options = json_pack("{s[sso] ss* sI}", "argv", "/bin/sh", "-c", abx__json_text(script),
                              "user", user, "timeout_ms", timeout);
  if (!options || !(part->op = abx__op_new(box->ctx, options))) {
    abx__box_step_done(box, &(abx__error){ABX_ENOMEM, "out of memory"});
    return;
  }
  abx__buf_free(&part->tail);
  part->then = then;
  part->op->box = box;
  abx_op_listen(part->op, on_command_event, box);
  abx__process_exec(part->op);
}

static void ask_guest(abx_box *box, const char *service, const abx__buf *request,
                      void (*done)(void *box, const abx__error *error)) {
  abx__error error;
  abx__rpc_spec spec = {.service = service, .request = request, .done = done, .user = box};
  abx__box_limit_step(box, LIMIT_IN_HANGS * abx__box_hang_timeout(box));
  if (abx__rpc_start(box->link, &spec, NULL, &error) < 0) abx__box_step_done(box, &error);
}

static void survey(abx_box *box, uint8_t step, void (*done)(void *box, const abx__error *error)) {
  abx__buf request = {0};
  abx__buf_u8(&request, step);
  abx__buf_string(&request, box->settings.workspace.at);
  abx__buf_u8(&request, box->settings.workspace.read_only);
  ask_guest(box, "setup", &request, done);
  abx__buf_free(&request);
}

/* Ends the step if the guest has gone. */
static bool has_guest(abx_box *box, const abx__error *error) {
  abx__box_limit_step(box, 0);
  if (box->link && !abx__box_is_killed(box)) return true;
  abx__box_step_done(box, error);
  return false;
}

static void show_tail(abx_box *box) {
  const abx__buf *tail = &box->setup->tail;
  size_t start = tail->len;
  for (size_t lines = 0; start > 0; start--)
    if (tail->data[start - 1] == '\n' && lines++ == TAIL_LINES) break;
  while (start < tail->len) {
    const uint8_t *line = tail->data + start, *end = memchr(line, '\n', tail->len - start);
    size_t len = end ? (size_t)(end - line) : tail->len - start;
    char text[512];
    abx__box_notice(box, "setup", "setup | %s", abx__escape_into(text, sizeof text, line, len));
    start += len + 1;
  }
}

static void on_flushed(void *user, const abx__error *error) {
  abx_box *box = user;
  if (!error) {
    box->setup->stage = RAN;
    abx__box_start_over(box);
  }
  abx__box_step_done(box, error);
}

static void give_up_caching(abx_box *box, const char *why) {
  abx__box_notice(box, "setup", "setup: the result is not cached, since %s", why);
  *box->setup->entry = '\0';
}

static void on_packed(abx_box *box, int64_t status) {
  if (status != 0) give_up_caching(box, "the box could not copy it");
  ask_guest(box, "flush", NULL, on_flushed);
}

static void on_compared(void *user, const abx__error *error) {
  abx_box *box = user;
  if (!has_guest(box, error)) return;
  if (error) {
    give_up_caching(box, error->text);
    on_packed(box, 0);
  } else {
    run_script(box, pack_script, "root", on_packed);
  }
}

static void on_quiet(void *user, const abx__error *error) {
  abx_box *box = user;
  abx__box_limit_step(box, 0);
  if (error || !box->link)
    abx__box_step_done(box, error);
  else if (*box->setup->entry && box->settings.has_workspace)
    survey(box, ABX__SETUP_COMPARE, on_compared);
  else
    on_packed(box, 0);
}

static const char *command_at(const setup_state *part, size_t index) {
  return index < part->spec->run.count ? part->spec->run.items[index] : NULL;
}

static void run_next(abx_box *box, int64_t status) {
  setup_state *part = box->setup;
  const char *command = command_at(part, part->next);
  abx__error error;
  if (status != 0) {
    show_tail(box);
    const char *failed = command_at(part, part->next - 1);
    abx__fail(&error, ABX_EGUEST,
              "setup failed: `%s` ended with status %d. It reaches only the hosts of setup.use and "
              "setup.allow, for as long as setup.timeout",
              ABX__SHOWN(failed), (int)status);
    abx__box_step_done(box, &error);
  } else if (command) {
    if (!part->next++)
      abx__audit_write(box->audit, "box",
                       json_pack("{ss so*}", "event", "setup", "asks_read_only",
                                 abx__policy_asks_for_downloads(box->policy) ? json_true() : NULL));
    abx__box_notice(box, "setup", "setup: %s", ABX__SHOWN(command));
    run_script(box, command, NULL, run_next);
  } else {
    ask_guest(box, "quiesce", NULL, on_quiet);
  }
}

static void on_noted(void *user, const abx__error *error) {
  abx_box *box = user;
  if (!has_guest(box, error)) return;
  if (error) give_up_caching(box, error->text);
  run_next(box, 0);
}

static void on_checked(void *user, const abx__error *stale) {
  abx_box *box = user;
  abx__error error = {0};
  if (!has_guest(box, stale)) return;
  if (!stale) {
    abx__box_notice(box, "setup", "setup: using the cached result");
  } else if (unlink(box->plan.disks[abx__box_layer_disk(box, NULL)].path) != 0) {
    abx__fail_errno(&error, "setup: cannot drop its cached result");
  } else {
    abx__box_notice(box, "setup", "setup: running again, since %s", stale->text);
    abx__box_forget_credentials(box);
    box->setup->entry_is_stale = true;
    box->setup->stage = WANTED;
    abx__box_start_over(box);
  }
  abx__box_step_done(box, error.code ? &error : NULL);
}

static void check_inputs(abx_box *box) {
  if (box->setup->stage != RESTORED)
    abx__box_step_done(box, NULL);
  else if (box->settings.has_workspace)
    survey(box, ABX__SETUP_CHECK, on_checked);
  else
    on_checked(box, NULL);
}

static void on_unpacked(abx_box *box, int64_t status) {
  static const abx__error failed = {ABX_EGUEST, "setup: its result could not be put in place"};
  setup_state *part = box->setup;
  if (status != 0) {
    show_tail(box);
    if (*part->entry) unlink(part->entry);
  } else {
    part->stage = FINISHED;
    unlink(part->marker);
  }
  abx__box_step_done(box, status != 0 ? &failed : NULL);
}

static void set_up(abx_box *box) {
  const setup_state *part = box->setup;
  if (part->stage == FINISHED)
    abx__box_step_done(box, NULL);
  else if (box->purpose == ABX__FOR_SETUP && *part->entry && box->settings.has_workspace)
    survey(box, ABX__SETUP_NOTE, on_noted);
  else if (box->purpose == ABX__FOR_SETUP)
    run_next(box, 0);
  else if (box->settings.has_workspace)
    run_script(box, unpack_script, "root", on_unpacked);
  else
    on_unpacked(box, 0);
}

static void close_part(abx_box *box) {
  if (box->setup) abx__buf_free(&box->setup->tail);
  free(box->setup);
  box->setup = NULL;
}

const abx__part abx__setup_part = {.open = open_part,
                                   .close = close_part,
                                   .purposes = ABX__FOR_RUN | ABX__FOR_SETUP,
                                   .before_vm = before_vm,
                                   .prepare = prepare,
                                   .set_up = set_up,
                                   .after_vm = after_vm};
const abx__part abx__setup_check_part = {.purposes = ABX__FOR_RUN | ABX__FOR_SETUP,
                                         .attach = check_inputs};
