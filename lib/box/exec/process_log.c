/* Reads the entries of the guest's process log. */
#include "box/exec/process_log.h"

#include "secrets/redact.h"
#include "wire/process_log.h"

enum { SIGNAL_BITS = 0x7f };

static json_t *new_record(const char *event) {
  return json_pack("{ss ss}", "event", event, "source", "guest");
}

json_t *abx__process_record_lost(const char *reason) {
  json_t *record = new_record("lost");
  abx__json_set_text(record, "reason", reason);
  return record;
}

static json_t *read_arguments(abx__cur *body) {
  char text[ABX__MAX_PROCESS_ENTRY];
  size_t len = body->left;
  const uint8_t *words = abx__cur_take(body, len);
  if (!words) return NULL;
  memcpy(text, words, len);
  abx__redact(text, len);
  json_t *argv = json_array();
  for (size_t at = 0, count; at < len; at += count + 1) {
    count = strnlen(text + at, len - at);
    json_array_append_new(argv, abx__json_bytes(text + at, count));
  }
  return argv;
}

static json_t *read_start(uint32_t pid, abx__cur *body) {
  json_t *record = new_record("start");
  bool is_truncated = abx__cur_u8(body);
  abx__json_set_number(record, "pid", pid);
  abx__json_set_text(record, "cwd", abx__cur_string(body));
  json_object_set_new(record, "argv", read_arguments(body));
  if (is_truncated) json_object_set_new(record, "truncated", json_true());
  return record;
}

static json_t *read_exit(uint32_t pid, abx__cur *body) {
  json_t *record = new_record("exit");
  uint32_t status = abx__cur_u32(body), signal = status & SIGNAL_BITS;
  abx__json_set_number(record, "pid", pid);
  abx__json_set_number(record, signal ? "signal" : "exit", signal ? signal : status >> 8 & 0xff);
  return record;
}

json_t *abx__process_record(abx__cur *entries) {
  uint8_t type = abx__cur_u8(entries);
  uint32_t pid = abx__cur_u32(entries);
  abx__cur body = abx__cur_blob(entries);
  json_t *record = NULL;
  if (entries->bad || body.left > ABX__MAX_PROCESS_ENTRY || type < ABX__PROCESS_STARTED ||
      type > ABX__PROCESS_LOST)
    body.bad = true;
  else if (type == ABX__PROCESS_STARTED)
    record = read_start(pid, &body);
  else if (type == ABX__PROCESS_EXITED)
    record = read_exit(pid, &body);
  else
    record = abx__process_record_lost("processes came faster than they could be logged");
  if (abx__cur_done(&body)) return record;
  entries->bad = true;
  json_decref(record);
  return NULL;
}
