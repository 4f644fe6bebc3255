/* Runs the mount server in its helper, which can read the mount's roots and nothing else. */
#include "mount/serve.h"

#include <unistd.h>

#include "core/fs.h"
#include "loop/helper.h"
#include "mount/grants.h"
#include "mount/setup.h"
#include "os/helper_jail.h"

enum { OWNER = ABX__HELPER_FD, SETUP, ANSWERS, STEP_HEAD = 13, FREE_JOURNAL = 256 * 1024 };

/* Begins a step in `out`. Its reply follows. */
static void begin_step(abx__buf *out) {
  static const uint8_t head[STEP_HEAD];
  abx__buf_clear(out);
  abx__buf_add(out, head, sizeof head);
}

static void send_step(abx__buf *out, uint8_t kind, size_t used, size_t partial, abx__cur state) {
  const size_t numbers[] = {used, partial, out->len - STEP_HEAD};
  abx__buf_blob(out, state.at, state.left);
  if (out->bad) abx__helper_fail(&(abx__error){.text = "out of memory"});
  out->data[0] = kind;
  for (size_t i = 0; i < STEP_HEAD - 1; i++)
    out->data[1 + i] = (uint8_t)(numbers[i / 4] >> (24 - 8 * (i % 4)));
  if (abx__write_all(OWNER, out->data, out->len) < 0) abx__helper_exit(0);
}

static _Noreturn void end_with(uint8_t kind, const char *reason) {
  abx__buf out = {0};
  begin_step(&out);
  abx__buf_text(&out, reason);
  send_step(&out, kind, 0, 0, abx__cur_of(NULL, 0));
  /* An exit could reach the owner before the step does, and would count as a crash. */
  for (char unused[4096]; read(OWNER, unused, sizeof unused) > 0;) continue;
  abx__helper_exit(0);
}

_Noreturn void abx__mount_give_way(uint8_t kind) { end_with(kind, ""); }

const char *abx__mount_ask_tracked_name(const char *path) {
  abx__buf out = {0};
  uint16_t offset = 0;
  begin_step(&out);
  abx__buf_string(&out, path);
  send_step(&out, ABX__MOUNT_ASKS, 0, 0, abx__cur_of(NULL, 0));
  abx__buf_free(&out);
  if (abx__read_full(ANSWERS, &offset, sizeof offset) != sizeof offset) abx__helper_exit(0);
  return offset ? path + offset : NULL;
}

typedef struct server {
  abx__mount *mount;
  abx__buf input, out, journal;
  size_t journal_room; /* what may still be added before the whole state is sent afresh */
} server;

static void read_more(server *self) {
  uint8_t *room = abx__buf_reserve(&self->input, ABX__MOUNT_MAX_REQUEST);
  if (!room) abx__helper_fail(&(abx__error){.text = "out of memory"});
  ssize_t got = read(OWNER, room, ABX__MOUNT_MAX_REQUEST);
  if (got <= 0) abx__helper_exit(0);
  abx__buf_commit(&self->input, (size_t)got);
}

static void load_state(server *self) {
  abx__cur all, state;
  abx__error error;
  do {
    read_more(self);
    all = abx__cur_of(self->input.data, self->input.len);
    state = abx__cur_blob(&all);
  } while (all.bad);
  if (state.left && abx__mount_load(self->mount, state, &error) < 0)
    end_with(ABX__MOUNT_FAILED, error.text);
  abx__buf_consume(&self->input, self->input.len - all.left);
}

static void finish_step(server *self, size_t used, size_t partial) {
  abx__buf whole = {0}, *state = &self->journal;
  if (state->bad || state->len >= self->journal_room) {
    abx__mount_save(self->mount, state = &whole);
    self->journal_room = whole.len + FREE_JOURNAL;
  } else {
    self->journal_room -= state->len;
  }
  self->out.bad |= whole.bad;
  send_step(&self->out, state == &whole ? ABX__MOUNT_REPLACES_STATE : ABX__MOUNT_ADDS_STATE, used,
            partial, abx__cur_of(state->data, state->len));
  abx__buf_clear(&self->journal);
  abx__buf_free(&whole);
}

_Noreturn void abx__mount_serve(void) {
  static server self;
  static abx__mount_options options;
  abx__error error;
  if (abx__mount_setup_read(SETUP, &options, &error) < 0) abx__helper_fail(&error);
  abx__mount_confine(&options);
  options.journal = &self.journal;
  options.before_use = abx__mount_check_grant;
  if (!(self.mount = abx__mount_new(&options))) end_with(ABX__MOUNT_FAILED, "out of memory");
  load_state(&self);
  /* Each reply is sent before the next request is read, so a guest that reads nothing grows
   * nothing. */
  for (;;) {
    abx__cur input = abx__cur_of(self.input.data, self.input.len);
    begin_step(&self.out);
    int used = abx__mount_handle(self.mount, input, &self.out, &error);
    if (used < 0) end_with(ABX__MOUNT_FAILED, error.text);
    abx__buf_consume(&self.input, (size_t)used);
    if (input.left) finish_step(&self, (size_t)used, used ? 0 : input.left);
    if (used == 0) read_more(&self);
  }
}
