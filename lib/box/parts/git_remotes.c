/* Gives git in the guest its way to the host's ssh, and records each fetch and ref update. */
#include "box/parts/git_remotes.h"

#include <stdlib.h>

#include "box/parts/parts.h"
#include "core/text.h"
#include "git_ssh/relay.h"
#include "wire/git_ssh.h"

enum { MAX_NOTICES = 16, MAX_REFUSED_UPDATES = 100 };

typedef struct abx__git_remotes_state {
  abx__ssh_relay *relay;
  json_t *told; /* the reasons that the user has heard, as keys */
} git_remotes_state;

static void write_record(abx_box *box, const abx__git_access *access, json_t *update) {
  const abx__verdict *verdict = access->verdict;
  const char *action = !access->remote ? "ssh" : access->pushes ? "push" : "fetch";
  json_t *record = json_pack("{ssss}", "verdict", verdict->allowed ? "allow" : "deny", "action",
                             update ? "update" : action);
  abx__json_set_text(record, "remote", access->remote);
  abx__json_set_text(record, "rule", verdict->rule);
  abx__json_set_text(record, "reason", verdict->reason);
  if (update) json_object_update(record, update);
  abx__audit_write(box->audit, "git", record);
}

static void tell_user(abx_box *box, const abx__git_access *access) {
  json_t *told = box->git_remotes ? box->git_remotes->told : NULL;
  const char *reason = access->verdict->reason;
  if (json_object_size(told) < MAX_NOTICES && !json_object_get(told, reason) &&
      json_object_set_new_nocheck(told, reason, json_true()) == 0)
    abx__box_notice(box, "blocked", "blocked %s   %s",
                    access->remote ? ABX__SHOWN(access->remote) : "ssh", reason);
}

void abx__box_note_git_access(void *box, const abx__git_access *access) {
  size_t count = json_array_size(access->ref_updates);
  if (!access->verdict->allowed) count = ABX__MIN(count, (size_t)MAX_REFUSED_UPDATES);
  if (!count) write_record(box, access, NULL);
  for (size_t i = 0; i < count; i++)
    write_record(box, access, json_array_get(access->ref_updates, i));
  if (!access->verdict->allowed && !access->is_quiet) tell_user(box, access);
}

/* A box with no remote has the stand-in too, so that it can say what to add. */
static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  (void)job;
  json_t *config = box->plan.git_config, *own = box->settings.git_config;
  if (json_array_append_new(config, json_pack("[ss]", "core.sshCommand", ABX__GIT_SSH_PROGRAM)) <
          0 ||
      (own && json_array_extend(config, own) < 0))
    return abx__fail_memory(error);
  return 0;
}

static void attach(abx_box *box) {
  abx__ssh_relay_spec spec = {&box->link, box->policy, abx__box_note_git_access, box};
  git_remotes_state *part = box->git_remotes = calloc(1, sizeof *part);
  abx__error error;
  bool is_ready =
      part && (part->told = json_object()) && (part->relay = abx__ssh_relay_new(box->ctx, &spec));
  if (!is_ready) abx__fail_memory(&error);
  abx__box_step_done(box, is_ready ? NULL : &error);
}

static void detach(abx_box *box) {
  if (!box->git_remotes) return;
  abx__ssh_relay_free(box->git_remotes->relay);
  json_decref(box->git_remotes->told);
  free(box->git_remotes);
  box->git_remotes = NULL;
}

const abx__part abx__git_remotes_part = {.purposes = ABX__FOR_RUN | ABX__FOR_SETUP,
                                         .prepare = prepare,
                                         .attach = attach,
                                         .detach = detach};
