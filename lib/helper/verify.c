/* Unpacks and checks the git objects that a guest made. This is the only place where libgit2 reads
 * a file that a guest wrote. It can read those files and the user's objects, and nothing else. */
#include <stdlib.h>

#include "helper/helper.h"
#include "wire/call.h"
#include "workspace/branch/unpack.h"
#include "workspace/git/libgit.h"

enum { OUT = ABX__HELPER_FD + 1, MAX_PLACES = 256 };

typedef struct request {
  abx__git_walk walk;
  abx__oid_set unsure, promised;
  git_oid tip, stop;
  const char *places[MAX_PLACES + 1]; /* the scratch folder, the user's objects, and others */
  size_t place_count;
} request;

static git_oid read_id(abx__cur *bytes) {
  git_oid id = {0};
  const uint8_t *at = abx__cur_take(bytes, sizeof id);
  if (at) memcpy(&id, at, sizeof id);
  return id;
}

static int read_set(abx__cur *bytes, abx__oid_set *set, abx__error *error) {
  for (uint64_t count = abx__cur_u64(bytes); count && !bytes->bad; count--) {
    git_oid id = read_id(bytes);
    ABX__TRY(abx__oid_add(set, &id, error));
  }
  return 0;
}

static void add_place(request *self, const char *path) {
  if (path && self->place_count < MAX_PLACES) self->places[self->place_count++] = path;
}

static int read_request(abx__cur bytes, request *self, abx__error *error) {
  self->walk.max_objects = abx__cur_u64(&bytes);
  self->walk.max_bytes = abx__cur_u64(&bytes);
  self->tip = read_id(&bytes);
  if (abx__cur_u8(&bytes)) {
    self->stop = read_id(&bytes);
    self->walk.stop = &self->stop;
  }
  ABX__TRY(read_set(&bytes, &self->unsure, error));
  ABX__TRY(read_set(&bytes, &self->promised, error));
  self->walk.unsure = &self->unsure;
  self->walk.promised = &self->promised;
  while (bytes.left && !bytes.bad) add_place(self, abx__cur_string(&bytes));
  if (bytes.bad || self->place_count < 2)
    return abx__fail(error, ABX_EPROTO, "its request is malformed");
  return 0;
}

/* The user's objects may be spread over further folders, which may name more. */
static void add_alternates(request *self) {
  for (size_t i = 1; i < self->place_count; i++) {
    char path[PATH_MAX], *rest = NULL;
    abx__buf text = {0};
    if (abx__path(path, NULL, "%s/info/alternates", self->places[i]) < 0 ||
        abx__read_file(path, &text, NULL) < 0 || !text.len)
      continue;
    for (char *line = strtok_r((char *)text.data, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest))
      if (abx__path(path, NULL, "%s/%s", *line == '/' ? "" : self->places[i], line) == 0)
        add_place(self, realpath(path, NULL));
    abx__buf_free(&text);
  }
}

static int write_record(void *user, const git_oid *id, git_object_t type, abx__cur bytes,
                        abx__error *error) {
  (void)user, (void)id;
  uint8_t head[ABX__RECORD_HEAD] = {(uint8_t)type};
  for (size_t i = 1; i < sizeof head; i++)
    head[i] = (uint8_t)((uint64_t)bytes.left >> (64 - 8 * i));
  abx__file_sink sink = {OUT, "cannot store the box's commits"};
  ABX__TRY(abx__file_sink_write(&sink, head, sizeof head, error));
  return abx__file_sink_write(&sink, bytes.at, bytes.left, error);
}

static int unpack(request *self, abx__error *error) {
  static const char cannot_read[] = "cannot read the box's commits";
  abx__git_walk *walk = &self->walk;
  char checked[PATH_MAX], raw[PATH_MAX];
  ABX__TRY(abx__path(checked, error, "%s/checked", self->places[0]));
  ABX__TRY(abx__path(raw, error, "%s/raw", self->places[0]));
  ABX__TRY(abx__git_start(error));
  ABX__TRY(abx__git_check(git_odb_open(&walk->host, self->places[1]), cannot_read, error));
  ABX__TRY(abx__git_check(git_odb_open(&walk->objects, checked), cannot_read, error));
  ABX__TRY(abx__git_check(git_odb_add_disk_alternate(walk->objects, self->places[1]), cannot_read,
                          error));
  ABX__TRY(abx__git_check(git_odb_add_disk_alternate(walk->objects, raw), cannot_read, error));
  walk->take = write_record;
  return abx__git_walk_new(walk, &self->tip, error);
}

int main(void) {
  static request self;
  abx__transfer channel = {.fd = ABX__HELPER_FD};
  abx__buf bytes = {0};
  abx__error error;
  if (abx__call_read_whole(&channel, &bytes, &error) < 0 ||
      read_request(abx__cur_of(bytes.data, bytes.len), &self, &error) < 0)
    abx__helper_fail(&error);
  add_alternates(&self);
  uint64_t max_bytes = ABX__MIN(self.walk.max_bytes, UINT64_MAX / 8);
  abx__helper_confine(
      &(abx__helper_jail){.name = "agentbox-verify",
                          .memory = 3 * max_bytes + (1U << 30),
                          .file_size = max_bytes + ABX__RECORD_HEAD * self.walk.max_objects,
                          .descriptors = 4096,
                          .reads = true,
                          .paths = self.places});
  if (unpack(&self, &error) < 0)
    abx__call_send_failure(&channel, &error);
  else
    abx__call_send_whole(&channel, NULL, 0);
  abx__transfer_flush(&channel, NULL);
  abx__helper_exit(0);
}
