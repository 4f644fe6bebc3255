/* Unpacks and checks the git objects that a guest made. This is the only place where a pack or a
 * loose object that a guest wrote is read. It can read those files and the user's objects, and
 * nothing else. */
#include <stdlib.h>

#include "helper/helper.h"
#include "wire/call.h"
#include "workspace/branch/unpack.h"

enum { OUT = ABX__HELPER_FD + 1, MAX_PLACES = 256 };

typedef struct request {
  abx__git_walk walk;
  size_t id_size;
  abx__oid_set unsure, promised;
  abx__oid tip, stop;
  const char *places[MAX_PLACES + 1]; /* the scratch folder, the user's objects, and others */
  size_t place_count;
} request;

static abx__oid read_id(abx__cur *bytes, size_t size) {
  const uint8_t *at = abx__cur_take(bytes, size);
  return at ? abx__oid_of(at, size) : (abx__oid){0};
}

static int read_set(abx__cur *bytes, abx__oid_set *set, abx__error *error) {
  for (uint64_t count = abx__cur_u64(bytes); count && !bytes->bad; count--) {
    abx__oid id = read_id(bytes, ABX__OID_SIZE);
    ABX__TRY(abx__oid_add(set, &id.key, error));
  }
  return 0;
}

static void add_place(request *self, const char *path) {
  if (path && self->place_count < MAX_PLACES) self->places[self->place_count++] = path;
}

static int read_request(abx__cur bytes, request *self, abx__error *error) {
  self->id_size = abx__cur_u8(&bytes);
  self->walk.max_objects = abx__cur_u64(&bytes);
  self->walk.max_bytes = abx__cur_u64(&bytes);
  self->tip = read_id(&bytes, sizeof(abx__oid));
  if (abx__cur_u8(&bytes)) {
    self->stop = read_id(&bytes, sizeof(abx__oid));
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

/* The user's objects may be spread over further folders, so this comes before the jail. */
static int open_objects(request *self, abx__error *error) {
  abx__git_walk *walk = &self->walk;
  char checked[PATH_MAX], raw[PATH_MAX];
  ABX__TRY(abx__path(checked, error, "%s/checked", self->places[0]));
  ABX__TRY(abx__path(raw, error, "%s/raw", self->places[0]));
  walk->host = abx__odb_new(self->id_size);
  walk->objects = abx__odb_new(self->id_size);
  if (!walk->host || !walk->objects) return abx__fail_memory(error);
  ABX__TRY(abx__odb_add_folder(walk->host, self->places[1], error));
  for (size_t i = 1; abx__odb_folder(walk->host, i); i++)
    add_place(self, abx__odb_folder(walk->host, i));
  ABX__TRY(abx__odb_add_folder(walk->objects, checked, error));
  ABX__TRY(abx__odb_add_folder(walk->objects, self->places[1], error));
  return abx__odb_add_folder(walk->objects, raw, error);
}

static int write_record(void *user, const abx__oid *id, git_object_t type, abx__cur bytes,
                        abx__error *error) {
  (void)user, (void)id;
  uint8_t head[ABX__RECORD_HEAD] = {(uint8_t)type};
  for (size_t i = 1; i < sizeof head; i++)
    head[i] = (uint8_t)((uint64_t)bytes.left >> (64 - 8 * i));
  abx__file_sink sink = {OUT, "cannot store the box's commits"};
  ABX__TRY(abx__file_sink_write(&sink, head, sizeof head, error));
  return abx__file_sink_write(&sink, bytes.at, bytes.left, error);
}

int main(void) {
  static request self;
  abx__transfer channel = {.fd = ABX__HELPER_FD};
  abx__buf bytes = {0};
  abx__error error;
  if (abx__call_read_whole(&channel, &bytes, &error) < 0 ||
      read_request(abx__cur_of(bytes.data, bytes.len), &self, &error) < 0 ||
      open_objects(&self, &error) < 0)
    abx__helper_fail(&error);
  self.walk.take = write_record;
  uint64_t max_bytes = ABX__MIN(self.walk.max_bytes, UINT64_MAX / 8);
  abx__helper_confine(
      &(abx__helper_jail){.name = "agentbox-verify",
                          .memory = 3 * max_bytes + (1U << 30),
                          .file_size = max_bytes + ABX__RECORD_HEAD * self.walk.max_objects,
                          .descriptors = 4096,
                          .maps_files = true,
                          .reads = true,
                          .paths = self.places});
  if (abx__git_walk_new(&self.walk, &self.tip, &error) < 0)
    abx__call_send_failure(&channel, &error);
  else
    abx__call_send_whole(&channel, NULL, 0);
  abx__transfer_flush(&channel, NULL);
  abx__helper_exit(0);
}
