/* Logs what a box was granted, and the guest's own account of its processes. */
#include <stdlib.h>

#include "box/exec/process_log.h"
#include "box/exec/prompts.h"
#include "box/parts/parts.h"

enum { MAX_AGENTS = 256 };

/* It is freed when its stream closes. */
typedef struct process_log {
  abx_box *box;
  int64_t agents[MAX_AGENTS]; /* the ids of their processes */
  size_t agent_count;
} process_log;

/* An agent's launcher hands its process, with the prompt, to a program of another name. */
static void hide_prompts(process_log *self, json_t *record) {
  json_t *argv = json_object_get(record, "argv");
  int64_t pid = abx__json_int(record, "pid", -1);
  size_t at = 0;
  while (at < self->agent_count && self->agents[at] != pid) at++;
  bool is_known = at < self->agent_count;
  if (!argv) {
    if (is_known) self->agents[at] = self->agents[--self->agent_count];
  } else if (is_known || abx__takes_prompts(self->box->settings.document, argv)) {
    if (!is_known && at < MAX_AGENTS) self->agents[self->agent_count++] = pid;
    json_object_set_new(record, "argv", abx__without_prompts(argv));
  }
}

static bool on_entries(void *user, uint8_t kind, abx__cur entries) {
  process_log *self = user;
  if (kind != ABX__PIPE_DATA) return false;
  while (entries.left > 0 && !entries.bad) {
    json_t *record = abx__process_record(&entries);
    hide_prompts(self, record);
    abx__audit_write(self->box->audit, "process", record);
  }
  return !entries.bad;
}

static void on_closed(void *user, const abx__error *error) {
  abx_box *box = ((process_log *)user)->box;
  free(user);
  if (abx__box_is_killed(box)) return;
  abx__audit_write(box->audit, "process",
                   abx__process_record_lost(error ? error->text : "the guest ended its account"));
}

/* Of a map, only the names and the given member: a command's words may hold a credential. */
static json_t *names_with(json_t *map, const char *member) {
  json_t *names = json_object(), *value;
  const char *name;
  json_object_foreach(map, name, value) {
    json_t *kept = json_object_get(value, member);
    json_object_set_nocheck(names, name, kept ? kept : json_true());
  }
  return names;
}

/* The log outlives the settings, and a report needs them. */
static void log_grants(abx_box *box) {
  static const char *const whole[] = {"allow",   "deny",   "default",    "offline", "untrusted",
                                      "hooks",   "ports",  "host_ports", "mounts",  "tools",
                                      "volumes", "docker", "aws"};
  static const char *const named[][2] = {{"secrets", "hosts"}, {"mcp", "tools"}};
  const abx__settings *settings = &box->settings;
  json_t *shown = json_object(), *remotes = json_array();
  for (size_t i = 0; i < ABX__COUNT(whole); i++)
    json_object_set_new(shown, whole[i],
                        json_deep_copy(json_object_get(settings->document, whole[i])));
  for (size_t i = 0; i < ABX__COUNT(named); i++)
    json_object_set_new(shown, named[i][0],
                        names_with(json_object_get(settings->document, named[i][0]), named[i][1]));
  for (size_t i = 0; i < settings->ssh_remotes.count; i++) {
    const abx__ssh_remote *remote = &settings->ssh_remotes.items[i];
    json_array_append_new(remotes, json_pack("{so sb}", "url", abx__json_text(remote->url), "push",
                                             remote->push != NULL));
  }
  json_object_set_new(shown, "ssh_remotes", remotes);
  abx__json_set_text(shown, "image", settings->image.name);
  if (settings->has_workspace) abx__json_set_text(shown, "workspace", settings->workspace.path);
  abx__audit_write(box->audit, "box", json_pack("{ss so}", "event", "grants", "settings", shown));
}

/* Streams open in order, so no command can start before the guest listens. */
static void attach(abx_box *box) {
  static const abx__stream_events events = {.message = on_entries, .closed = on_closed};
  abx__stream *stream;
  abx__error error;
  log_grants(box);
  process_log *self = calloc(1, sizeof *self);
  if (self) self->box = box;
  int rc = self ? abx__stream_open(abx__link_mux(box->link), "process_log", NULL, &events, self,
                                   &stream, &error)
                : abx__fail_memory(&error);
  if (rc < 0) free(self);
  abx__box_step_done(box, rc < 0 ? &error : NULL);
}

const abx__part abx__activity_part = {.purposes = ABX__FOR_RUN | ABX__FOR_SETUP, .attach = attach};
