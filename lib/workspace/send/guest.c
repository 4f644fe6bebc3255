/* Reads and changes the files of a box's repository over the file protocol. No git runs in the
 * guest for this, so it works in any image and in a rescue VM. */
#include <time.h>

#include "core/text.h"
#include "workspace/path/index_paths.h"
#include "workspace/send/sending.h"
#include "workspace/sets/deliver.h"

enum { MAX_FILES = 200000, MAX_BYTES = ABX__INDEX_MAX };

static int git_path(const abx__sending *self, const char *name, char out[PATH_MAX]) {
  const char *top = self->repository->path;
  return abx__path(out, self->sender->error, "%s%s.git/%s", top, *top ? "/" : "", name);
}

static int add_piece(void *bytes, const void *data, size_t len, abx__error *error) {
  uint8_t *room = abx__buf_reserve(bytes, len);
  if (!room) return abx__fail_memory(error);
  if (data)
    memcpy(room, data, len);
  else
    memset(room, 0, len);
  abx__buf_commit(bytes, len);
  return 0;
}

static int take_file(abx__sending *self, abx__cur body, const char *start, uint64_t *room) {
  const abx__freeze_spec *spec = self->sender->spec;
  abx__error *error = self->sender->error;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s", abx__cur_string(&body)));
  abx__cur_u32(&body);
  uint64_t size = abx__cur_u64(&body);
  abx__cur_u64(&body);
  if (!abx__cur_done(&body) || !abx__starts_with(path, start)) return abx__transfer_nonsense(error);
  if (size > *room || strlen(path) > *room - size || json_object_size(self->box_files) >= MAX_FILES)
    return abx__fail(error, ABX_ELIMIT, "git in the box has more than %d refs, or %s in its files",
                     MAX_FILES, ABX__SIZE_TEXT(MAX_BYTES));
  *room -= size + strlen(path);
  abx__buf bytes = {0};
  int rc = abx__receive_bytes(spec->job, spec->guest, size, add_piece, &bytes, error);
  if (rc == 0 &&
      json_object_set_new_nocheck(self->box_files, path + strlen(start),
                                  abx__json_bytes(bytes.len ? bytes.data : (void *)"", bytes.len)))
    rc = abx__fail_memory(error);
  abx__buf_free(&bytes);
  return rc;
}

static int ask(abx__sending *self, const char *name, const char *pattern) {
  char path[PATH_MAX];
  abx__transfer *guest = self->sender->spec->guest;
  ABX__TRY(git_path(self, name, path));
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_GET);
  abx__buf_string(record, path);
  abx__buf_string(record, pattern);
  abx__transfer_end(guest);
  return 0;
}

static int take_answers(abx__sending *self, size_t count) {
  char start[PATH_MAX];
  ABX__TRY(git_path(self, "", start));
  uint64_t room = MAX_BYTES;
  for (size_t files = 0; count;) {
    abx__cur body;
    int kind = abx__transfer_receive(self->sender->spec->guest, &body, self->sender->error);
    if (kind < 0) return kind;
    if (kind == ABX__FILES_END)
      count--;
    else if (kind == ABX__FILES_FILE && ++files <= 2 * MAX_FILES)
      ABX__TRY(take_file(self, body, start, &room));
    else
      return abx__transfer_nonsense(self->sender->error);
  }
  return 0;
}

int abx__sending_get(abx__sending *self, const char *name, const char *pattern) {
  ABX__TRY(ask(self, name, pattern));
  return take_answers(self, 1);
}

int abx__sending_read_box(abx__sending *self) {
  /* Loose refs come first, since git packs a ref before it deletes the loose one. */
  static const char *const wanted[][2] = {{"refs", "*"},
                                          {"packed-refs", "*"},
                                          {"HEAD", "*"},
                                          {"config", "*"},
                                          {"shallow", "*"},
                                          {"MERGE_HEAD", "*"},
                                          {"REVERT_HEAD", "*"},
                                          {"CHERRY_PICK_HEAD", "*"},
                                          {"BISECT_START", "*"},
                                          {"sequencer/head", "*"},
                                          {"rebase-merge/head-name", "*"},
                                          {"rebase-apply/head-name", "*"},
                                          {"rebase-apply/next", "*"},
                                          {"worktrees", "*/worktrees/*/head-name"},
                                          {"worktrees", "*/HEAD"}};
  json_decref(self->box_files);
  json_decref(self->box_refs);
  self->box_refs = NULL;
  if (!(self->box_files = json_object())) return abx__fail_memory(self->sender->error);
  for (size_t i = 0; i < ABX__COUNT(wanted); i++) ABX__TRY(ask(self, wanted[i][0], wanted[i][1]));
  ABX__TRY(take_answers(self, ABX__COUNT(wanted)));
  self->box_refs = abx__box_refs_parse(self->box_files, self->repository->id_size);
  return self->box_refs ? 0 : abx__fail_memory(self->sender->error);
}

abx__cur abx__sending_box_file(const abx__sending *self, const char *name) {
  const json_t *file = json_object_get(self->box_files, name);
  return abx__cur_of(json_string_value(file), json_string_length(file));
}

int abx__sending_put(abx__sending *self, const char *name, const abx__content *content) {
  char path[PATH_MAX];
  ABX__TRY(git_path(self, name, path));
  /* No file there is a link, so this replaces whatever it finds. */
  abx__delivery delivery = {path, abx__content_of_bytes(ABX__MODE_LINK, "-", 1), *content, true};
  ABX__TRY(abx__deliver(self->sender->spec->guest, &delivery, 1, self->sender->error));
  return delivery.delivered ? 0
                            : abx__fail(self->sender->error, ABX_EGUEST,
                                        "cannot write %s in the box", ABX__SHOWN(path));
}

static void send_bytes(abx__transfer *guest, const void *data, size_t len) {
  if (len) abx__transfer_send(guest, ABX__FILES_DATA, data, len);
  abx__transfer_send(guest, ABX__FILES_END, NULL, 0);
}

int abx__sending_update(abx__sending *self, const char *name, int action, const void *data,
                        size_t len) {
  char path[PATH_MAX];
  abx__transfer *guest = self->sender->spec->guest;
  abx__cur expected = abx__sending_box_file(self, name);
  ABX__TRY(git_path(self, name, path));
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_UPDATE);
  abx__buf_string(record, path);
  abx__buf_u8(record, (uint8_t)action);
  abx__transfer_end(guest);
  send_bytes(guest, expected.at, expected.left);
  send_bytes(guest, data, len);
  return 0;
}

/* With the reflog of `host`, a rebase in the box drops the commits that the user has replaced. */
int abx__sending_log(abx__sending *self, const char *name, const char *old, const char *id) {
  char log[PATH_MAX], line[PATH_MAX];
  abx__error *error = self->sender->error;
  ABX__TRY(abx__path(log, error, "logs/%s", name));
  ABX__TRY(abx__path(line, error, "%s %s agentbox <agentbox@localhost> %lld +0000\trefresh\n",
                     old ? old : ABX__OID_TEXT(&(abx__oid){0}, self->repository->id_size), id,
                     (long long)time(NULL)));
  return abx__sending_update(self, log, ABX__UPDATE_APPEND, line, strlen(line));
}

int abx__sending_update_ref(abx__sending *self, const char *name, const char *old, const char *id) {
  char line[PATH_MAX];
  ABX__TRY(abx__path(line, self->sender->error, "%s\n", id));
  ABX__TRY(abx__sending_update(self, name, ABX__UPDATE_WRITE, line, strlen(line)));
  return abx__starts_with(name, "refs/tags/") ? 0 : abx__sending_log(self, name, old, id);
}

int abx__sending_commit(abx__sending *self) {
  abx__transfer *guest = self->sender->spec->guest;
  abx__error *error = self->sender->error;
  abx__cur body;
  abx__transfer_send(guest, ABX__FILES_END, NULL, 0);
  int kind = abx__transfer_receive(guest, &body, error);
  bool done = kind == ABX__FILES_VERDICTS && abx__cur_u8(&body) == 1;
  if (kind == ABX__FILES_VERDICTS) kind = abx__transfer_receive(guest, &body, error);
  if (kind != ABX__FILES_END) return kind < 0 ? kind : abx__transfer_nonsense(error);
  if (!done) abx__fail(&self->obstacle, ABX_EBUSY, "git is at work there, or has left a lock file");
  return done;
}
