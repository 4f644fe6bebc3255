/* Starts the helper that unpacks a guest's git objects, and waits for its verdict. */
#include "workspace/branch/unpack.h"

#include "wire/call.h"

enum { PATIENCE_MS = 600 * 1000 };

static void add_set(abx__buf *request, const abx__oid_set *set) {
  abx__buf_u64(request, set ? set->count : 0);
  for (size_t i = 0; set && i < set->capacity; i++)
    if (set->slots[i].state != ABX__OID_ABSENT)
      abx__buf_add(request, &set->slots[i].id, ABX__OID_SIZE);
}

static void write_request(const abx__unpack_spec *spec, abx__buf *request) {
  const abx__git_walk *walk = spec->walk;
  abx__buf_u8(request, (uint8_t)abx__odb_id_size(walk->host));
  abx__buf_u64(request, walk->max_objects);
  abx__buf_u64(request, walk->max_bytes);
  abx__buf_add(request, spec->tip, sizeof(abx__oid));
  abx__buf_u8(request, walk->stop != NULL);
  if (walk->stop) abx__buf_add(request, walk->stop, sizeof(abx__oid));
  add_set(request, walk->unsure);
  add_set(request, walk->promised);
  abx__buf_string(request, spec->folder);
  abx__buf_string(request, spec->host_objects);
  const char *place;
  json_t *unused;
  json_object_foreach(spec->outside, place, unused) abx__buf_string(request, place);
}

int abx__unpack_run(abx__job *job, const abx__unpack_spec *spec, abx__error *error) {
  abx__helper_spec helper = {"verify", "the helper that checks the commits", &spec->out, 1};
  abx__buf request = {0};
  abx__call call = {0};
  abx__cur body;
  write_request(spec, &request);
  int rc = request.bad ? abx__fail_memory(error)
                       : abx__call_open(&call, job, &helper, PATIENCE_MS, error);
  if (rc == 0) {
    abx__call_send_whole(&call.channel, request.data, request.len);
    rc = abx__call_receive(&call, &body, error);
  }
  if (rc > ABX__FILES_END) rc = abx__call_nonsense(&call, error);
  abx__call_close(&call);
  abx__buf_free(&request);
  return rc;
}
