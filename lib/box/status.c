/* Describes a box's state to users: in abx_box_inspect(), in events and in state.json. */
#include <unistd.h>

#include "box/control/control.h"
#include "box/life.h"

static json_t *describe_state(const abx_box *box) {
  static const char *const names[] = {"starting", "running", "stopping", "stopped"};
  json_t *state = json_pack("{ss}", "state", names[box->state]);
  if (box->state != ABX__BOX_STOPPED) {
    json_object_set_new(state, "pid", json_integer(getpid()));
    bool up = box->vm && box->state == ABX__BOX_RUNNING;
    if (up) json_object_set_new(state, "machine", abx__vm_describe(box->vm));
    if (up) json_object_set_new(state, "resumed", json_boolean(box->resumed));
  } else if (box->life->previous) {
    json_object_update(state, box->life->previous);
  }
  return state;
}

json_t *abx__box_describe(const abx_box *box) {
  char log[PATH_MAX];
  json_t *info =
      json_pack("{ss ss sO* sO*}", "name", box->name, "id", box->id, "created",
                json_object_get(box->record, "created"), "settings", box->settings.document);
  json_t *source = json_object_get(box->record, "forked_from");
  if (source) json_object_set(info, "forked_from", source);
  if (box->project) json_object_set_new(info, "folder", abx__json_text(box->project));
  if (box->record && abx__record_log(box->ctx, box->record, log, NULL) == 0)
    json_object_set_new(info, "log", abx__json_text(log));
  ABX__EACH_PART(part, box) {
    if (part->describe) part->describe(box, info);
  }
  if (box->removed) json_object_set_new(info, "removed", json_true());
  json_object_update_new(info, describe_state(box));
  return info;
}

static void note_ready(abx_box *box) {
  json_t *record = json_pack("{ss}", "event", "ready");
  json_object_update_new(record, abx__vm_describe(box->vm));
  abx__audit_write(box->audit, "box", record);
}

static void note_ending(abx_box *box) {
  abx__life *life = box->life;
  const abx__error *error = life->broken.code ? &life->broken : &life->failure;
  json_decref(life->previous);
  life->previous = json_pack("{ss so*}", "ended", box->ended ? box->ended : "failed", "error",
                             error->code ? abx__json_text(error->text) : NULL);
  json_t *record = json_pack("{ss}", "event", "stop");
  json_object_update(record, life->previous);
  abx__audit_write(box->audit, "box", record);
}

void abx__life_announce(abx_box *box) {
  abx__life *life = box->life;
  if (abx__claim_is_lost(box)) {
    abx__fail(&life->failure, ABX_ESTALE, "the box '%s' was removed by another process", box->name);
    box->ended = "failed";
  }
  if (box->state == ABX__BOX_RUNNING) note_ready(box);
  if (box->state == ABX__BOX_STOPPED) note_ending(box);
  /* A start that was refused leaves a stored box as it was. */
  if (life->control) {
    json_t *stored = describe_state(box);
    abx__record_save_state(box->folder, stored);
    json_decref(stored);
  }
  if (box->state == ABX__BOX_STOPPED) abx__control_stop_listening(life->control);
  json_t *info = abx__box_describe(box);
  abx__box_emit(box, ABX_EVENT_STATE, 0, info);
  json_decref(info);
}
